"""What kind of thing a field holds, judged from a sample of its values and from its name."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import StrEnum
from statistics import fmean
from typing import NamedTuple

import numpy as np

from bodl_producers.cells.numerals import PADDED
from bodl_producers.profile import integers
from bodl_producers.profile.names import Hint, hint_of
from bodl_producers.profile.sample import FieldSample
from bodl_schemas.decimals import about_base64_decimals
from bodl_schemas.times import epoch_ms, rescaled, seconds_of_day, small_unit


class GuessedKind(StrEnum):
    EMPTY = "empty"
    CONSTANT = "constant"
    NUMBER = "number"
    CATEGORY = "category"
    CODE = "code"  # A category that is written as a number.
    ENTITY = "entity"
    ROW_ID = "row id"
    TIME = "time"  # One that moves on with the stream, and so can be its clock.
    DATE = "date"  # Any other time, such as a date of birth.
    TIME_OF_DAY = "time of day"  # With no date.
    TEXT = "text"
    BASE64_DECIMAL = "base64 decimal"
    UNREPEATED = "unrepeated"  # A category that hardly ever repeats, for no cause that is known.


class Guess(NamedTuple):
    kind: GuessedKind
    is_text: bool  # As it is sent. Unless an option says otherwise, text is read as categories.


_FEWEST = 20  # Values, before anything is concluded from them.
_NEARLY_ALL = 0.95
_MOST_CODES = 100  # An id with more values than this is worth a history.
_FEWEST_NAMED_ENTITIES = 30  # The same where its name is that of an entity.
_MOST_CATEGORIES = 300  # And for text whose name says nothing.
_FEWEST_COUNTED = 100  # Fewer numbers may all differ by chance.
_EARLIEST_MS, _LATEST_MS = 631_152_000_000, 4_102_444_800_000  # 1990 and 2100.
_DECADE_MS = 315_576_000_000
_WHOLE = re.compile(r"-?[0-9]{1,40}")
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_UNSPACED_SCRIPTS = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{2}")
_LETTERS = re.compile(r"[^\W\d_]{2}")
_LOOKED_AT = 2_000  # Distinct texts, where each is examined.


def guess_kind(name: str, column: FieldSample, labels: Sequence[str | None]) -> Guess:
    """`labels` has one entry for each row of the sample."""
    if not column.values:
        return Guess(GuessedKind.EMPTY, False)
    texts = [value for value in column.values if isinstance(value, str)]
    is_text = 2 * len(texts) > len(column.values)
    if len(set(column.values)) == 1:
        return Guess(GuessedKind.CONSTANT, is_text)
    pairs = zip(column.rows, column.values, strict=True)
    own_labels = [labels[row] for row, value in pairs if isinstance(value, str) == is_text]
    if is_text:
        return Guess(_of_texts(name, texts, own_labels), True)
    numbers = [value for value in column.values if not isinstance(value, str)]
    return Guess(_of_numbers(hint_of(name), numbers, own_labels), False)


def _of_numbers(hint: Hint, numbers: Sequence[float], labels: Sequence[str | None]) -> GuessedKind:
    if len(numbers) < _FEWEST or hint is Hint.QUANTITY:
        return GuessedKind.NUMBER
    if kind := _as_time(hint, numbers):
        return kind
    if not all(isinstance(number, int) or number.is_integer() for number in set(numbers)):
        return GuessedKind.NUMBER
    return _of_integers(hint, [int(number) for number in numbers], labels)


def _as_time(hint: Hint, numbers: Sequence[float]) -> GuessedKind | None:
    if hint in (Hint.ID, Hint.ENTITY, Hint.CODE):
        return None
    probes = [epoch_ms(number) or 0 for number in numbers[:: max(len(numbers) // 200, 1)]]
    if (unit := small_unit(probes[0])) == "digits" or (hint is Hint.TIME and _moves_on(numbers)):
        probes = [rescaled(time, unit) for time in probes]
    times_ms = [time for time in probes if _EARLIEST_MS <= time < _LATEST_MS]
    if len(times_ms) < _NEARLY_ALL * len(probes):
        # Seconds since some start of the user's own serve as a clock too.
        is_elapsed = (
            hint is Hint.TIME and min(numbers) >= 0 and max(numbers) - min(numbers) > 86_400
        )
        return GuessedKind.TIME if is_elapsed and _moves_on(numbers) else None
    if _moves_on(numbers):
        return GuessedKind.TIME
    # Ten-digit ids lie in the same range, but are scattered over all of it.
    is_narrow = max(times_ms) - min(times_ms) < _DECADE_MS and len(set(numbers)) > len(numbers) / 2
    return GuessedKind.DATE if hint is Hint.TIME or is_narrow else None


def _moves_on(times: Sequence[float]) -> bool:
    """Whether they rise, allowing for jitter and for several runs laid end to end."""
    series = np.array(times, np.float64)
    for lag in (1, max(len(series) // 20, 1)):
        changes = series[lag:] - series[:-lag]
        if np.count_nonzero(changes > 0) > 9 * np.count_nonzero(changes < 0):
            return True
    return False


def _of_integers(hint: Hint, values: Sequence[int], labels: Sequence[str | None]) -> GuessedKind:
    counts = Counter(values)
    if len(counts) <= 2:
        return GuessedKind.NUMBER  # As a category it would say no more.
    # Only hashes, and a stand-in or two for a missing id, are negative.
    is_signed = sum(value < 0 for value in counts) > 2 and not integers.are_long(list(counts))
    is_named = hint in (Hint.ID, Hint.ENTITY, Hint.CODE) and not is_signed
    if _hardly_repeats(hint, len(values), len(counts)):
        is_counter = len(counts) > max((max(counts) - min(counts)) / 3, _FEWEST_COUNTED)
        is_id = (
            is_named
            or is_counter
            or (integers.are_long(list(counts)) and _have_like_lengths(counts))
        )
        return GuessedKind.ROW_ID if is_id else GuessedKind.NUMBER
    if is_named or (hint is not Hint.TIME and integers.look_like_ids(counts)):
        return GuessedKind.ENTITY if _is_worth_history(hint, len(counts)) else GuessedKind.CODE
    if hint is Hint.NONE and len(counts) > _MOST_CODES and integers.number_batches(values):
        return GuessedKind.ENTITY
    is_code = len(counts) <= _MOST_CODES and integers.labels_ignore_order(values, labels)
    return GuessedKind.CODE if is_code else GuessedKind.NUMBER


def _is_worth_history(hint: Hint, distinct: int) -> bool:
    fewest = _FEWEST_NAMED_ENTITIES if hint is Hint.ENTITY else _MOST_CODES
    return distinct > fewest and hint is not Hint.CODE


def _have_like_lengths(counts: Counter[int]) -> bool:
    """Long quantities span orders of magnitude. Long ids have nearly all one of two lengths."""
    lengths = Counter(len(str(abs(value))) for value in counts)
    return sum(count for _, count in lengths.most_common(2)) >= 0.98 * len(counts)


def _hardly_repeats(hint: Hint, values: int, distinct: int) -> bool:
    """A sample of a busy stream meets few of its customers twice, so their name gets the doubt."""
    return values - distinct <= (0.001 if hint in (Hint.ENTITY, Hint.CODE) else 0.05) * values


def _of_texts(name: str, texts: Sequence[str], labels: Sequence[str | None]) -> GuessedKind:
    hint, distinct = hint_of(name), list(dict.fromkeys(texts))
    examined = distinct[:_LOOKED_AT]
    if _share(_ISO_DAY.match(text) and epoch_ms(text) for text in examined) >= _NEARLY_ALL:
        times_ms = [time for time in map(epoch_ms, texts) if time is not None]
        return GuessedKind.TIME if _moves_on(times_ms) else GuessedKind.DATE
    if len(texts) < _FEWEST:
        return GuessedKind.CATEGORY
    if _share(seconds_of_day(text) is not None for text in examined) >= _NEARLY_ALL:
        return GuessedKind.TIME_OF_DAY
    if kind := _of_numerals(hint, texts, examined, labels):
        return kind
    if about_base64_decimals(name, examined[:200]):
        return GuessedKind.BASE64_DECIMAL
    if len(distinct) >= _FEWEST and _is_free_text(hint, len(texts), len(distinct), examined):
        return GuessedKind.TEXT
    is_one_token = _share(" " not in text.strip() for text in examined) >= _NEARLY_ALL
    if _hardly_repeats(hint, len(texts), len(distinct)):
        return GuessedKind.ROW_ID if is_one_token else GuessedKind.UNREPEATED
    if hint in (Hint.ID, Hint.ENTITY) and _is_worth_history(hint, len(distinct)):
        return GuessedKind.ENTITY
    if len(distinct) <= _MOST_CATEGORIES or hint is Hint.CODE:
        return GuessedKind.CATEGORY
    if is_one_token and not _share(map(_has_quantity_marks, examined)) >= _NEARLY_ALL:
        return GuessedKind.ENTITY
    return GuessedKind.UNREPEATED if len(distinct) > 0.7 * len(texts) else GuessedKind.CATEGORY


def _of_numerals(
    hint: Hint, texts: Sequence[str], distinct: Sequence[str], labels: Sequence[str | None]
) -> GuessedKind | None:
    """None unless the texts are numbers that mean more than a category would."""
    if _share(_number(text) is not None for text in distinct) < _NEARLY_ALL:
        return None
    if any(map(PADDED.fullmatch, distinct)) and hint is not Hint.QUANTITY:
        return None
    pairs = [(_number(text), label) for text, label in zip(texts, labels, strict=True)]
    numbers = [number for number, _ in pairs if number is not None]
    kind = _of_numbers(hint, numbers, [label for number, label in pairs if number is not None])
    if kind is not GuessedKind.NUMBER:
        return GuessedKind.CATEGORY if kind is GuessedKind.CODE else kind
    # A few values, such as versions, do well as categories.
    return GuessedKind.NUMBER if len(distinct) >= _FEWEST else GuessedKind.CATEGORY


def _number(text: str) -> float | None:
    try:
        number = int(text) if _WHOLE.fullmatch(text) else float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _has_quantity_marks(text: str) -> bool:
    """As `$1,200.50`, `12,5` and `14:05:09` have, which no option can make numbers of."""
    return bool(re.fullmatch(r"\W?\d+(?:[,:/]\d+)*(?:\.\d+)?\W?", text)) and not text.isdigit()


def _is_free_text(hint: Hint, values: int, distinct: int, examined: Sequence[str]) -> bool:
    if distinct <= min(_MOST_CATEGORIES, values / 5):
        return False  # Set phrases.
    words = fmean(map(_word_count, examined))
    if hint is Hint.TEXT:
        return _share(map(_LETTERS.search, examined)) > 0.5
    return words >= 3 or (words >= 1.8 and hint is Hint.NONE and distinct > values / 2)


def _word_count(text: str) -> int:
    spaced = sum(bool(_LETTERS.search(word)) for word in text.split())
    return max(spaced, len(_UNSPACED_SCRIPTS.findall(text)))


def _share(findings: Iterable[object]) -> float:
    return fmean(map(bool, findings))
