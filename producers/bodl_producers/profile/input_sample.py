"""Some records of a topic or file as they are, before anything says what their fields are for."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median
from typing import Any, NamedTuple

from bodl_producers.profile.findings import Finding, examine
from bodl_producers.profile.guess import GuessedKind
from bodl_producers.profile.label_times import is_planned, likeliest_clock, times_in
from bodl_producers.profile.names import Hint, hint_of, is_in_a_list
from bodl_producers.profile.sample import Sample
from bodl_schemas import canonical_id
from bodl_schemas.fields import INSIDE, WORDS, folded
from bodl_schemas.ids import folded_id
from bodl_schemas.layout import InputLayout, is_beside_value
from bodl_schemas.times import epoch_ms

_MOST_CELLS = 300_000
_MOST_PATHS, _MOST_ID_PATHS = 200, 30
_JUDGED_ROWS, _JUDGED_CELLS = 1_000, 25_000
_EARLIEST_MS, _SKEW_MS = 631_152_000_000, 60_000
_MIGHT_BE_IDS = (
    GuessedKind.NUMBER,
    GuessedKind.CATEGORY,
    GuessedKind.CODE,
    GuessedKind.ENTITY,
    GuessedKind.ROW_ID,
)
_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*")


class SampledRecord(NamedTuple):
    leaves: Mapping[str, Any]  # Values by path, with the message's key and headers.
    timestamp_ms: int | None = None
    position: int = 0  # In the sample.
    partition: int = 0


def take_records(
    parts: Sequence[Iterable[SampledRecord]], most: int
) -> tuple[list[SampledRecord], bool]:
    """The first of each part, and whether they are all. What was sent twice is taken once."""
    taken: dict[tuple[Any, ...], SampledRecord] = {}
    is_all = True
    for part in parts:
        cells_left = _MOST_CELLS // len(parts)
        for count, record in enumerate(part):
            if count == most or cells_left < 0:
                is_all = False
                break
            cells_left -= len(record.leaves)
            own = {
                path.removeprefix(INSIDE): value
                for path, value in record.leaves.items()
                if value is not None and value == value
            }
            taken.setdefault(tuple(own.items()), record._replace(leaves=own, position=len(taken)))
    return list(taken.values()), is_all


def id_of(value: Any) -> str | None:
    if type(value) is bool or (type(value) is str and value.lower() in WORDS):
        return None
    with suppress(ValueError):
        return folded_id(canonical_id(value))
    return None


@dataclass
class InputSample:
    name: str
    records: list[SampledRecord]
    is_whole: bool = True  # The input holds no others.
    is_compacted: bool = False
    has_tombstones: bool = False
    why_unread: str | None = None  # Of the first record that could not be decoded.

    def __len__(self) -> int:
        return len(self.records)

    def selected(self, where: Sequence[str]) -> "InputSample":
        layout, leaves = (
            InputLayout(where=tuple(where)),
            enumerate(it.leaves for it in self.records),
        )
        return self.taken(at for at, it in leaves if layout.admits(it.get) and layout.selects(it))

    def taken(self, rows: Iterable[int]) -> "InputSample":
        return replace(self, records=[self.records[row] for row in rows])

    def values(self, path: str) -> list[Any]:
        """One for each record."""
        return [it.leaves.get(path) for it in self.records]

    def spelling(self, path: str | None) -> str | None:
        """The path as the records have it, if they do."""
        wanted = path and folded(path.removeprefix(INSIDE))
        return next((it for it in self.filled if folded(it) == wanted), None)

    @cached_property
    def filled(self) -> dict[str, int]:
        """How many records have each path. No option could join or select by a list's items."""
        counts = Counter(path for it in self.records for path in it.leaves)
        return {it: n for it, n in counts.items() if it.isprintable() and not is_in_a_list(it)}

    @cached_property
    def findings(self) -> dict[str, Finding]:
        sample = Sample(_JUDGED_ROWS, _JUDGED_CELLS)
        paths = set(sorted(self.filled, key=lambda it: -self.filled[it])[:_MOST_PATHS])
        for leaves, *_ in self.records:
            if not sample.rows_left:
                break
            sample.add_event("", (it for it in leaves.items() if it[0] in paths), None)
        return {it.name: it for it in examine(sample)}

    def is_time(self, path: str) -> bool:
        finding = self.findings[path]
        if finding.kind in (GuessedKind.TIME, GuessedKind.DATE):
            return True
        times_ms = (epoch_ms(it) or 0 for it in finding.column.values)
        return hint_of(path) is Hint.TIME and all(it > _EARLIEST_MS for it in times_ms)

    @cached_property
    def ids(self) -> dict[str, dict[str, list[int]]]:
        """For each path that might hold ids, the rows of each id."""
        paths = [it for it in self.findings if it and self._might_hold_ids(it)]
        paths.sort(key=lambda it: (is_beside_value(it), hint_of(it) is Hint.NONE))
        found: dict[str, dict[str, list[int]]] = {}
        for path in paths[:_MOST_ID_PATHS] + [it for it in paths if is_beside_value(it)]:
            rows = self.rows_by_id(path)
            # A field serves in files too, so it is taken before a key or header that repeats it.
            if rows and not (is_beside_value(path) and rows in found.values()):
                found[path] = rows
        return found

    def rows_by_id(self, path: str) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for row, value in enumerate(self.values(path)):
            if value is not None and (identifier := id_of(value)):
                rows.setdefault(identifier, []).append(row)
        return rows

    def _might_hold_ids(self, path: str) -> bool:
        finding, hint = self.findings[path], hint_of(path)
        if hint in (Hint.QUANTITY, Hint.TIME):
            return False
        texts = list(map(str, finding.column.values[:100]))
        if finding.kind is GuessedKind.TEXT:  # By its name, as a CloudEvent's `subject` is.
            return not any(" " in it for it in texts)
        is_possible = finding.kind in _MIGHT_BE_IDS or len(finding.column.values) == 1
        return is_possible and not any(map(_FRACTION.fullmatch, texts))

    def is_unique(self, path: str) -> bool:
        """A sample of a busy stream meets few customers twice, so their name gets the doubt."""
        rows = self.ids.get(path, {})
        least = 0.999 if hint_of(path) in (Hint.ENTITY, Hint.CODE) else 0.95
        return len(rows) >= least * sum(map(len, rows.values())) > 0

    @cached_property
    def timestamps_ms(self) -> list[int | None] | None:
        stamps = [it.timestamp_ms for it in self.records]
        return stamps if any(stamps) else None

    def times_ms(self, path: str) -> list[int | None]:
        if path not in self._times_ms:
            self._times_ms[path] = list(map(epoch_ms, self.values(path)))
        return self._times_ms[path]

    @cached_property
    def _times_ms(self) -> dict[str, list[int | None]]:
        return {}

    @cached_property
    def first_clock(self) -> str | None:
        """When its events happened."""
        times = {
            path: finding.column
            for path, finding in self.findings.items()
            if finding.kind is GuessedKind.TIME and self._is_a_clock(path, 0.9)
        }
        return likeliest_clock(times) if times else None

    @cached_property
    def last_clock(self) -> str | None:
        """When its records became known. Of several times, the latest flatters least."""
        stamps = [it for it in (self.timestamps_ms or ())[:_JUDGED_ROWS] if it]
        usual = {
            path: median(times)
            for path, finding in self.findings.items()
            if self._is_a_clock(path, 1) and not is_planned(path)
            if (times := times_in(finding.column).values())
        }
        past = [it for it in usual if not stamps or usual[it] <= median(stamps) + _SKEW_MS]
        return max(past, key=usual.__getitem__, default=None)

    def _is_a_clock(self, path: str, share: float) -> bool:
        is_filled = self.filled[path] >= share * len(self)
        return is_filled and not is_beside_value(path) and self.is_time(path)
