"""The answers that the latest events were given, so that a repeat can be given the same.

They are a log of 64-bit words, all in memory. An answer is known by its place in the log:

    id | content | number | model step | time, reuses, classes, prediction (uint16 each)
    | the signature of its entities (2 words) | chances

The chances are float32, and NaN for a class that the model did not know. An answer never changes
after its batch, so a snapshot writes it once. The index is worked out again from the log.
"""

import bisect
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bodl.core.join import tables
from bodl.core.join.fingerprints import mixed, next_id
from bodl.core.join.tables import KeyedTable, delete, insert, oldest, row_of
from bodl.learner.steps import NONE, Results
from bodl.native.arrays import Arrays, Bytes, Floats, Int64s, Keys, Struct, Structs
from bodl.native.binding import Bound, contents
from bodl.native.index import NO_ROW, change_key
from bodl.native.jit import inlined, kernel, subroutine
from bodl.native.signatures import WORDS, copy_halved, owned_by
from bodl.native.texts import pack_texts
from bodl.storage.blocks import BLOCK_BYTES, BlockStore

# There is room for so many answers, and for one more with each event that the join holds.
SPARE_ANSWERS, MOST_ANSWERS = 200_000, 2_000_000
_WORDS_PER_ANSWER = 18  # On average, at most. So a model of over 22 classes keeps fewer.

_ID, _CONTENT, _NUMBER, _MODEL_STEP, _SMALL_FIELDS, _OWNERS = range(6)
_HEADER_WORDS = _OWNERS + WORDS // 2
_TIME, _REUSES, _CLASSES, _PREDICTION = range(4 * _SMALL_FIELDS, 4 * _OWNERS)
_BLOCK_WORDS = BLOCK_BYTES // 8
_NO_OWNERS = np.zeros((0, WORDS), np.uint64)
_ROW = np.dtype([("key", np.uint64), ("number", np.int64)])  # The number is the answer's place.
_STATE = np.dtype(
    [
        ("start", np.int64),  # The place of the oldest answer.
        ("end", np.int64),
        ("base", np.int64),  # The place of the first word in memory.
        ("count", np.int64),
        ("reused_share", np.float64),  # Of the latest events, those whose id has named another.
    ]
)


class Answers(NamedTuple):
    state: Structs  # One struct.
    table: KeyedTable  # An id's latest answer is under the id, and the others under id and content.
    words: Keys
    quarters: NDArray[np.uint16]  # These two are views of the words.
    halves: Floats


@inlined
def _word(answers: Answers, place: int, field: int) -> np.uint64:
    return np.uint64(answers.words[place - answers.state[0]["base"] + field])


@inlined
def _quarter(answers: Answers, place: int, field: int) -> int:
    return int(np.int64(answers.quarters[4 * (place - answers.state[0]["base"]) + field]))


@inlined
def _length(classes: int) -> int:
    return _HEADER_WORDS + (classes + 1) // 2


@inlined
def number_of(answers: Answers, place: int) -> int:
    """The record's, in order of arrival."""
    return int(np.int64(_word(answers, place, _NUMBER)))


@inlined
def time_of(answers: Answers, place: int) -> int:
    return _quarter(answers, place, _TIME)


@inlined
def reuses_of(answers: Answers, place: int) -> int:
    """How many other events its id had named."""
    return 0 if place == NONE else _quarter(answers, place, _REUSES)


@inlined
def latest_under(answers: Answers, key: np.uint64) -> int:
    row = row_of(answers.table, key)
    return NONE if row == NO_ROW else int(answers.table.rows[row]["number"])


@inlined
def with_same_content(answers: Answers, fingerprint: Struct, latest: int) -> int:
    """`latest` is the answer under its id."""
    if latest == NONE or _word(answers, latest, _CONTENT) == fingerprint["content"]:
        return latest
    return latest_under(answers, mixed(fingerprint["id"], fingerprint["content"]))


@subroutine
def _enter(answers: Answers, place: int) -> None:
    """The words at the log's end become an answer."""
    state, index, key = answers.state[0], answers.table, _word(answers, place, _ID)
    row = row_of(index, key)
    if row != NO_ROW:
        former_key = mixed(key, _word(answers, index.rows[row]["number"], _CONTENT))
        older = row_of(index, former_key)
        if older != NO_ROW:
            delete(index, older)
        change_key(index.lookup, index.rows, row, former_key)
    insert(index, key, place)
    state["count"] += 1
    state["end"] = place + _length(_quarter(answers, place, _CLASSES))


@subroutine
def reserve(answers: Answers, fingerprint: Struct, number: int, reuses: int, classes: int) -> int:
    """The place for an event's answer, which `AnswerLog.fill` writes."""
    place = int(answers.state[0]["end"])
    at = place - answers.state[0]["base"]
    answers.words[at + _ID] = fingerprint["id"]
    answers.words[at + _CONTENT] = fingerprint["content"]
    answers.words[at + _NUMBER] = number
    answers.quarters[4 * at + _TIME] = fingerprint["time"]
    answers.quarters[4 * at + _REUSES] = min(reuses, 0xFFFF)
    answers.quarters[4 * at + _CLASSES] = classes
    _enter(answers, place)
    return place


@inlined
def forget_answers(answers: Answers, first_kept: int, held_events: int) -> None:
    state, most = answers.state[0], min(SPARE_ANSWERS + held_events, MOST_ANSWERS)
    while state["count"] and (
        state["count"] > most
        or state["end"] - state["start"] > most * _WORDS_PER_ANSWER
        or number_of(answers, state["start"]) < first_kept
    ):
        row = oldest(answers.table)
        if answers.table.rows[row]["number"] == state["start"]:
            delete(answers.table, row)
        state["start"] += _length(_quarter(answers, state["start"], _CLASSES))
        state["count"] -= 1


@kernel
def _has_any(bound: Bound[Answers], ids: Bytes) -> bool:
    answers, at = contents(bound), 0
    while at < len(ids):
        key, at = next_id(ids, at)
        if latest_under(answers, key) != NONE:
            return True
    return False


@kernel
def _enter_all(answers: Answers, end: int) -> None:
    while answers.state[0]["end"] < end:
        _enter(answers, answers.state[0]["end"])


@kernel
def _trim(answers: Answers) -> None:
    forget_answers(answers, 0, MOST_ANSWERS)


@kernel
def _renumber(answers: Answers, words: Keys, old: Int64s, new: Int64s) -> None:
    """`words` are a copy of the log. `new` has one more entry, for what is later than all `old`."""
    at, start, index = 0, answers.state[0]["start"], 0
    while at < len(words):
        number = number_of(answers, start + at)
        while index and old[index - 1] >= number:
            index -= 1
        while index < len(old) and old[index] < number:
            index += 1
        words[at + _NUMBER] = new[index]
        at += _length(_quarter(answers, start + at, _CLASSES))


@kernel
def _write(bound: Bound[Answers], places: Int64s, results: Results, owners: Keys) -> int:
    """`places` and `owners` are by step. Gives the log's end."""
    answers = contents(bound)
    for step, place in enumerate(places):
        if place != NONE:
            at, first = place - answers.state[0]["base"], 2 * _HEADER_WORDS
            answers.words[at + _MODEL_STEP] = results.model_steps[step]
            copy_halved(owners, step, answers.words[at + _OWNERS :])
            answers.quarters[4 * at + _PREDICTION] = results.predicted[step] - NONE
            for label in range(_quarter(answers, place, _CLASSES)):
                is_known = label < results.known_classes[step]
                chance = results.probabilities[step, label] if is_known else np.float32(np.nan)
                answers.halves[2 * at + first + label] = chance
    return int(answers.state[0]["end"])


@kernel
def _find_places(answers: Answers, places: Int64s) -> None:
    place = answers.state[0]["start"]
    for index in range(len(places)):
        places[index] = place
        place += _length(_quarter(answers, place, _CLASSES))


@kernel
def _read(answers: Answers, places: Int64s, results: Results) -> None:
    for step, place in enumerate(places):
        first, known = 2 * (place - answers.state[0]["base"] + _HEADER_WORDS), 0
        while known < min(_quarter(answers, place, _CLASSES), results.probabilities.shape[1]):
            if math.isnan(answers.halves[first + known]):
                break
            results.probabilities[step, known] = answers.halves[first + known]
            known += 1
        results.known_classes[step], results.weights[step] = known, 1
        results.model_steps[step] = _word(answers, place, _MODEL_STEP)
        results.predicted[step] = _quarter(answers, place, _PREDICTION) + NONE


def _with_words(state: Structs, index: KeyedTable, words: Keys) -> Answers:
    return Answers(state, index, words, words.view(np.uint16), words.view(np.float32))


class FirstAnswers(NamedTuple):
    """For repeats, from one model."""

    positions: Int64s
    results: Results
    classes: Sequence[str]
    is_current: bool  # No rollback or import has replaced that model.


class AnswerLog:
    def __init__(self, store: BlockStore) -> None:
        self.store = store
        self.answers = _with_words(
            np.zeros(1, _STATE), tables.new_table(_ROW), np.zeros(0, np.uint64)
        )
        self._bound: Bound[Answers] | None = None
        self._filled = 0  # Answers from this place on belong to a batch that is under way.
        # For each model, the place of its first answer and its classes.
        self._firsts: list[int] = [0]
        self._classes: list[list[str]] = [[]]
        self._names: dict[int, str] = {}  # Of the blocks that hold the log, by number.

    @property
    def block_names(self) -> list[str]:
        return list(self._names.values())

    @property
    def reused_share(self) -> float:
        return float(self.answers.state[0]["reused_share"])

    def _between(self, start: int, end: int) -> Keys:
        base = self.answers.state[0]["base"]
        return self.answers.words[start - base : end - base]

    def make_space(self, records: int, classes: int) -> Answers:
        return self._with_space(records, records * _length(classes), MOST_ANSWERS)

    def _with_space(self, records: int, needed: int, most: int) -> Answers:
        state, index, words, _, _ = self.answers
        start, end, base, _, _ = state.item()
        if end - base + needed > len(words):
            words = np.zeros((end - start) * 5 // 4 + 2 * needed, np.uint64)
            words[: end - start] = self._between(start, end)
            state["base"] = start
        index = tables.with_space(index, records, most)
        if index is not self.answers.table or words is not self.answers.words:
            self.answers = _with_words(state, index, words)
        return self.answers

    def fill(
        self, places: Int64s, results: Results, classes: Sequence[str], owners: Keys | None = None
    ) -> None:
        """Write the batch's answers. `places` is by step, and NONE where there is none to keep."""
        owners = _NO_OWNERS if owners is None else owners
        self._filled = _write(self._bound_answers(), places, results, owners)
        if len(classes) != len(self._classes[-1]):
            self._classes[-1] = list(classes)

    def _bound_answers(self) -> Bound[Answers]:
        if self._bound is None or self._bound.value is not self.answers:
            self._bound = Bound(self.answers)
        return self._bound

    def may_repeat(self, ids: Sequence[str]) -> bool:
        """Whether one of these ids has an answer. It costs far less than their fingerprints."""
        return _has_any(self._bound_answers(), pack_texts(ids))

    def read(self, places: Int64s) -> list[FirstAnswers]:
        """`places` is by position, and NONE for a record that is no repeat."""
        positions = (places != NONE).nonzero()[0]
        if not len(positions) or not len(positions := positions[places[positions] < self._filled]):
            return []
        models, found = np.searchsorted(self._firsts, places[positions], "right") - 1, []
        for model in np.unique(models).tolist():
            some, classes = positions[models == model], self._classes[model]
            results = Results.blank(np.full(len(some), NONE, np.int32), len(classes))
            _read(self.answers, places[some], results)
            found.append(FirstAnswers(some, results, classes, model == len(self._firsts) - 1))
        return found

    def take(self, other: "AnswerLog", old: Int64s, new: Int64s) -> None:
        """Add the other's answers. Its events have been given new numbers: see `_renumber`."""
        start, end, count = other.answers.state[["start", "end", "count"]].item()
        shift = self._filled - start
        answers = self._with_space(count, end - start, 2 * MOST_ANSWERS + 2)
        words = self._between(start + shift, end + shift)
        words[:] = other._between(start, end)
        _renumber(other.answers, words, old, new)
        _enter_all(answers, end + shift)
        _trim(answers)
        for first, classes in zip(other._firsts, other._classes, strict=True):
            self._begin_model(max(first, start) + shift, classes)
        self._filled = end + shift
        self.change_model()
        answers.state["reused_share"] = max(self.reused_share, other.reused_share)

    def _places(self) -> Int64s:
        places = np.empty(self.answers.state[0]["count"], np.int64)
        _find_places(self.answers, places)
        return places

    def sign(self, signature: Keys) -> None:
        """Add it to that of every answer."""
        firsts, half = self._places() - self.answers.state[0]["base"], WORDS // 2
        owners = firsts[:, None] + np.arange(_OWNERS, _HEADER_WORDS)
        self.answers.words[owners] |= signature[:half] | signature[half:]
        self._names = {}

    def erase(self, entities: Keys) -> None:
        """Their answers leave blanks, which no id finds, so that the others keep their places."""
        state, _, words, quarters, _ = self.answers
        start, end, base, count, _ = state.item()
        places = self._places()
        firsts, ends = places - base, np.append(places, end)[1:] - base
        is_erased = owned_by(words[firsts[:, None] + np.arange(_OWNERS, _HEADER_WORDS)], entities)
        for first, last in np.column_stack([firsts, ends])[is_erased].tolist():
            kept = words[first + _NUMBER], quarters[4 * first + _CLASSES]
            words[first:last] = 0
            words[first + _NUMBER], quarters[4 * first + _CLASSES] = kept
            words[first + _ID] = 1 + first + base
        words[: start - base] = 0
        state["end"], state["count"], self._names = start, 0, {}
        index = tables.with_space(tables.new_table(_ROW), count, count)
        self.answers = _with_words(state, index, words)
        _enter_all(self.answers, end)

    def change_model(self) -> None:
        self._begin_model(self._filled, [])

    def _begin_model(self, place: int, classes: list[str]) -> None:
        if self._firsts[-1] == place:
            del self._firsts[-1], self._classes[-1]
        self._firsts.append(place)
        self._classes.append(classes)
        first = bisect.bisect(self._firsts, self.answers.state[0]["start"]) - 1
        del self._firsts[:first], self._classes[:first]

    def state(self, *, by_change: bool) -> tuple[dict[str, Any], Arrays]:
        """With `by_change`, all but the newest answers go to blocks, each once."""
        start, end, count = self.answers.state[["start", "end", "count"]].item()
        facts = {"start": start, "end": end, "count": count, "reused_share": self.reused_share}
        facts |= {"firsts": list(self._firsts), "classes": list(self._classes), "blocks": []}
        if by_change:
            numbers = range(start // _BLOCK_WORDS, end // _BLOCK_WORDS)
            self._names = {it: self._names.get(it) or self._seal(it, start) for it in numbers}
            facts["blocks"], start = self.block_names, max(start, numbers.stop * _BLOCK_WORDS)
        return facts, {"answers": self._between(start, end).copy()}

    def _seal(self, number: int, start: int) -> str:
        first = number * _BLOCK_WORDS
        return self.store.put(self._between(max(first, start), first + _BLOCK_WORDS).tobytes())

    def restore(self, facts: dict[str, Any], arrays: Arrays) -> None:
        start, end, names = facts["start"], facts["end"], facts["blocks"]
        self.store.prefetch(names)
        blocks = [np.frombuffer(self.store.get(name), np.uint64) for name in names]
        words = np.concatenate([*blocks, arrays["answers"]])
        state = np.array([(start, start, end - len(words), 0, facts["reused_share"])], _STATE)
        index = tables.with_space(tables.new_table(_ROW), facts["count"], facts["count"])
        self.answers, self._filled = _with_words(state, index, words), end
        _enter_all(self.answers, end)
        self._firsts, self._classes = list(facts["firsts"]), list(facts["classes"])
        self._names = dict(enumerate(names, start // _BLOCK_WORDS))
