"""Which fields of a record are its features, where one of them is called `features`."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from bodl_producers.errors import Warn, listed, quoted
from bodl_producers.nested import Flat
from bodl_producers.options import SourceOptions
from bodl_schemas.envelope import ENVELOPE, INSIDE

_MOST_REMEMBERED = 1000


class Envelopes:
    """Leaves out what stands beside `features` in bodl's own events, and says so."""

    def __init__(
        self,
        is_feature: Callable[[str], bool],
        options: SourceOptions,
        warn: Warn,
        *,
        has_events: bool,
    ) -> None:
        self._is_feature = is_feature
        self._user_chooses = bool(options.features) or ENVELOPE in options.ignore
        self._is_beside = lru_cache(maxsize=1 << 16)(lambda path: not path.startswith(INSIDE))
        self._warn = warn
        self._has_events = has_events
        self._reported: set[str] = set()

    def features(self, row: Flat, unit: str, number: int) -> dict[str, Any]:
        """The row's features, by path."""
        is_feature = self._is_feature
        found = {path: value for path, value in row.values.items() if is_feature(path)}
        is_ours = row.is_event or (row.may_be_label and self._has_events)
        if self._user_chooses or not is_ours:
            return found
        beside = list(filter(self._is_beside, found))
        left_out = [p for p in beside if found.pop(p) is not None and p not in self._reported]
        if left_out and len(self._reported) < _MOST_REMEMBERED:
            self._reported.update(left_out)
            self._warn(
                f"{unit} {number} is laid out as bodl's own events are, so only what is in "
                f"{quoted(ENVELOPE)} is learned from, and not {listed(left_out)}. Pass "
                "--features '*' to learn from every field, or --ignore those to confirm it."
            )
        return found
