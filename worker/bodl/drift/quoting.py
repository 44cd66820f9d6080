"""What an alert may quote of users' data. Alerts go to logs and webhooks, so it names no person."""

import re
from collections.abc import Sequence

import numpy as np

from bodl.drift.columns import TEXT_BYTES
from bodl.drift.rare_values import DOT, bit_of, bitmap_of, has_many_keys
from bodl.drift.watched import WITHHELD, WatchedFeatures, text_of
from bodl.native.arrays import Keys, Struct

_FEW_VALUES = 32
_FEW_VALUES_BITS = 25  # Of 64. About as many as `_FEW_VALUES` set.
_MANY_RECORDS = 16
_LEAST_COUNTED_RECORDS = 256  # Before that, a field may yet turn out to have many values.
_WHOLE_NUMBER_DIGITS = 3
_ADDRESS = re.compile(r"[^\s.]@\w")
_IDENTIFIER = re.compile(
    r"\+?\(?\d([ ().-]{0,2}\d){6}"  # A phone, card or account number.
    r"|\d{1,3}(\.\d{1,3}){3}|([0-9a-f]{1,4}::?){3}"  # An IP address.
    r"|[0-9a-f]{8}-[0-9a-f]{4}-|[0-9a-f]{16}",  # A UUID or a digest.
    re.IGNORECASE,
)


def _looks_personal(text: str) -> bool:
    return bool(_ADDRESS.search(text) or _IDENTIFIER.search(text))


def _without_person(name: str) -> str:
    if address := _ADDRESS.search(name):  # It may have dots, so only the first part is safe.
        field, dot, _ = name[: address.start()].partition(".")
        name = field + dot + WITHHELD if dot else WITHHELD
    if identifier := _IDENTIFIER.search(name):
        name = name[: identifier.start()] + WITHHELD
    return name


def quoted_class(label: str, records: int, classes: Sequence[str]) -> str:
    """A stray label may be anything. Classes are in every prediction, so others are quoted."""
    is_shared = records >= _MANY_RECORDS and len(classes) <= _FEW_VALUES
    return label if is_shared or not _looks_personal(label) else WITHHELD


def quoted_number(number: float, column: Struct) -> float:
    """Whole numbers may be ids, and the mean is one of them if one person sends most records."""
    if all(float(column[it]).is_integer() for it in ("previous", "highest", "lowest")):
        return float(f"{number:.{_WHOLE_NUMBER_DIGITS}g}")
    return number


class Quoter:
    """Names the watched columns in use. `counted` of the `records` are behind the bitmaps."""

    def __init__(
        self, watched: WatchedFeatures, used: int, bitmaps: Keys, records: int, counted: int
    ) -> None:
        self._watched, self._used, self._bitmaps = watched, used, bitmaps
        self._records, self._knows_fields = records, counted >= _LEAST_COUNTED_RECORDS

    def name_and_category(self, row: int) -> tuple[str, str | None]:
        watched = self._watched
        name, category = self._name(row), watched.category(row)
        if category is not None:
            is_shared = watched.columns[row]["seen"] >= _MANY_RECORDS and self._has_few_values(row)
            if name != watched.name(row) or not is_shared or _looks_personal(category):
                category = WITHHELD
        return name, category

    def _name(self, row: int) -> str:
        """Cut at a map whose keys come and go, unless most records have this one."""
        watched, stored = self._watched, self._watched.names[row, 0]
        seen = watched.columns["seen"][watched.same_field(row, self._used)].sum()
        if 2 * seen < self._records:
            for dot in (1 + np.flatnonzero(stored[1:] == DOT)).tolist():
                if not self._knows_fields or has_many_keys(self._bitmaps, stored, dot):
                    return _without_person(f"{text_of(stored[1:dot])}.{WITHHELD}")
        return _without_person(watched.name(row))

    def _has_few_values(self, row: int) -> bool:
        watched, stored = self._watched, self._watched.names[row, 0]
        bitmap = int(self._bitmaps[bitmap_of(stored, min(1 + int(stored[0]), TEXT_BYTES), True)])
        for key in watched.keys[watched.same_field(row, self._used)]:
            bitmap |= int(bit_of(key))
        return self._knows_fields and bitmap.bit_count() <= _FEW_VALUES_BITS
