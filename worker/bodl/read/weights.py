"""Takes a record's weight out of its features."""

import functools
import math
from typing import Any

from bodl_schemas.fields import INSIDE, WORDS, folded
from bodl_schemas.rejection import Rejection, RejectionCause

LEAST_WEIGHT, MOST_WEIGHT = 1e-30, 1e30  # They are stored in 32 bits.
_ENOUGH_RECORDS = 1000


class WeightReader:
    def __init__(self, path: str) -> None:
        self._path = path
        self._records, self._found = 0, False
        self.is_weight = functools.lru_cache(maxsize=1 << 16)(
            lambda name: folded(path) in (folded(name), folded(INSIDE + name))
        )

    def take(self, features: dict[str, Any]) -> float | None:
        """None where the record has none. Raises Rejection."""
        self._records += 1
        value = None
        for name in list(filter(self.is_weight, features)):
            value = features.pop(name)
        if isinstance(value, str):
            value = WORDS.get(value.lower(), value)
        try:
            weight = math.nan if value is None else float(value)
        except OverflowError:
            weight = MOST_WEIGHT if value and value > 0 else -1.0
        except ValueError:
            weight = -1.0
        if math.isnan(weight):
            return None
        if not 0 <= weight < math.inf:
            raise Rejection(
                RejectionCause.BAD_WEIGHT,
                f"The weight in {self._path!r} is {value!r:.60}. Send a number of 0 or more.",
            )
        self._found = True
        return weight and min(max(weight, LEAST_WEIGHT), MOST_WEIGHT)

    def note(self, records: int, found: bool) -> None:
        """Another reader has read so many records, and found a weight or not."""
        self._records += records
        self._found |= found

    def about_missing(self) -> str | None:
        if self._found or self._records < _ENOUGH_RECORDS:
            return None
        return (
            f"None of {self._records:,} records has a weight in {self._path!r}, so all count the "
            "same. Check --weight-field."
        )
