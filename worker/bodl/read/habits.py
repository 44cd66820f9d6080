"""What a stream has shown of how it writes values, so that another spelling means the same.

Each record is read by those before it, however they were batched. A snapshot holds all of this.
"""

from collections.abc import Iterable

import numpy as np

from bodl.native.arrays import Int64s, Keys
from bodl.native.jit import kernel
from bodl.read.batch import NO_TIME, Features, number_key
from bodl.read.inputs import Inputs
from bodl.read.kinds import KindColumns
from bodl.sections import Section
from bodl_producers.cells.numerals import PADDED, read_numeral
from bodl_schemas.classes import BooleanSpellings
from bodl_schemas.times import WEEK_HOURS, SmallUnit, hour_of, rescaled, small_unit

HABITS_SECTION = "habits"
_SLOTS = 1 << 15  # Half of them may be filled. The first holds their count.
_PLUS, _NINE = b"+9"


@kernel
def _find_texts_among_numbers(
    features: Features, table: Keys, learns: bool, entries: Int64s, names: Keys
) -> int:
    """Lists the entries that begin like a number, in fields that have held one before."""
    found, spans = 0, features.spans
    for entry in range(len(features.keys)):
        key, start = features.keys[entry], spans[entry, 2]
        if start >= 0:
            if start == spans[entry, 3] or not _PLUS <= features.text[start] <= _NINE:
                continue
            key = number_key(features.text, spans[entry, 0], spans[entry, 1])
        slot = int(np.int64(key >> np.uint64(1))) & (_SLOTS - 1)
        while table[1 + slot] and table[1 + slot] != key:
            slot = (slot + 1) & (_SLOTS - 1)
        if table[1 + slot]:
            if start >= 0:
                entries[found], names[found], found = entry, key, found + 1
        elif learns and start < 0 and table[0] < _SLOTS // 2:
            table[1 + slot], table[0] = key, table[0] + np.uint64(1)
    return found


def _number_in(text: str) -> float | None:
    """Not a code with leading zeros, nor `1,234`, which could be either of two numbers."""
    if PADDED.fullmatch(text) or not (numeral := read_numeral(text)) or numeral.unit:
        return None
    if numeral.mark == ",":
        return numeral.with_comma
    return numeral.with_point if numeral.mark or "," not in text else None


def timed_rows(kinds: KindColumns) -> Int64s:
    return np.flatnonzero((kinds.times_ms != NO_TIME) & (kinds.hours < WEEK_HOURS))


class Habits:
    def __init__(self) -> None:
        self._numbers = np.zeros(1 + _SLOTS, np.uint64)  # The keys of the fields that held one.
        # The library's records of one layout share their keys, and need only one look.
        self._plain_keys: Keys | None = None
        self.booleans = BooleanSpellings()
        self.time_unit: SmallUnit | None = None  # Until a record has had a time.

    def know_classes(self, classes: Iterable[str | None]) -> None:
        """Those of a model and of its options, whose spelling the labels then take."""
        for name in classes:
            self.booleans.of(name)

    def with_classes(self, inputs: Inputs) -> Inputs:
        if not any(inputs.labels):
            return inputs
        names = {it: self.booleans.of(it) for it in dict.fromkeys(inputs.labels)}
        if all(name == it for name, it in names.items()):
            return inputs
        return inputs._replace(labels=list(map(names.__getitem__, inputs.labels)))

    def with_numbers(self, features: Features, *, learns: bool) -> Features:
        """Text that spells a number is that number, in a field that has held one."""
        if features.keys is self._plain_keys:
            return features
        entries, names = np.empty(len(features.keys), np.int64), np.empty_like(features.keys)
        found = _find_texts_among_numbers(features, self._numbers, learns, entries, names)
        if learns:
            self._plain_keys = features.keys if features.rows == 1 and not found else None
        if not found:
            return features
        keys, values, spans = features.keys.copy(), features.values.copy(), features.spans.copy()
        for entry, name in zip(entries[:found].tolist(), names[:found], strict=True):
            text = str(features.text.data[spans[entry, 2] : spans[entry, 3]], "utf-8", "replace")
            if (number := _number_in(text)) is not None:
                keys[entry], values[entry], spans[entry, 2:] = name, number, -1
        return features._replace(keys=keys, values=values, spans=spans)

    def with_dates(self, kinds: KindColumns, *, learns: bool) -> KindColumns:
        """Where the time field counts days, or holds dates such as 20250310."""
        if self.time_unit in ("seconds", "none"):
            return kinds
        rows = timed_rows(kinds)
        given = kinds.times_ms[rows]
        unit: SmallUnit | None = self.time_unit
        if unit is None and learns and len(rows):
            unit = self.time_unit = small_unit(int(given[0]))
        meant = np.array([rescaled(it, unit or small_unit(it)) for it in given.tolist()], np.int64)
        times_ms, hours = kinds.times_ms.copy(), kinds.hours.copy()
        times_ms[rows], hours[rows] = meant, np.where(meant == given, hours[rows], hour_of(meant))
        return kinds._replace(times_ms=times_ms, hours=hours)

    def state(self) -> Section:
        facts = {"booleans": sorted(self.booleans.names.values()), "time_unit": self.time_unit}
        return Section(facts, {"numbers": np.sort(self._numbers[1:][self._numbers[1:] != 0])})

    @classmethod
    def from_state(cls, section: Section) -> "Habits":
        habits, keys = cls(), np.array(section.arrays["numbers"], np.uint64)
        habits.know_classes(section.facts["booleans"])
        habits.time_unit, count = section.facts["time_unit"], len(keys)
        starts, spans = np.array([0, count]), np.full((count, 4), -1, np.int32)
        habits.with_numbers(
            Features(starts, keys, np.ones(count), spans, np.zeros(0, np.uint8)), learns=True
        )
        return habits
