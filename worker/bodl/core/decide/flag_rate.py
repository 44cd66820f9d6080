"""The threshold that a given share of events reaches, from a fading histogram of their scores.

It is set once an hour by the join's clock, and leaves out the latest full hour. So a burst is
flagged in full for at least an hour, and is paid for over the following day. A young stream has no
hours to go by, and sets it after every block of events.
"""

from typing import Any

import numpy as np

from bodl.native.arrays import Doubles, Floats, Int64s

_HOUR_MS = 3_600_000
_HOURS_REMEMBERED = 24
_FLAGS_REMEMBERED = 100  # At least, however many days they take. Fewer would make it jumpy.
_FLAGS_PER_BLOCK = 20  # At most. The first blocks are smaller.
_SURPLUS_MEMORIES = 16  # A surplus is remembered this many times as long as the scores are.
_LEAST_SHARE, _MOST_SHARE = 0.5, 2.0  # As multiples, while a surplus or a shortfall is made up.
_STALE_FADING = 8  # The scores fade this much faster while even those cannot keep to the share.
_YOUNG_HOURS = 2
_EDGES = np.concatenate(([0.0], 1 / (1 + np.exp(-np.linspace(-16, 16, 1023))), [1.0]))
_PAST, _LAST_HOUR, _NOW = range(3)


class FlagRate:
    """Call `span`, apply `threshold` to that many events, and `add` them."""

    def __init__(self, share: float) -> None:
        self.share = share
        self.threshold = 0.5
        # For each period: the events in each bin of scores, and last how many were flagged.
        self._counts: Doubles = np.zeros((3, len(_EDGES)))
        self._surplus = 0.0  # Flags beyond the share, which scores that keep rising would cause.
        self._events = self._block_start = self._hours = 0
        self._hour_start_ms = -1

    def span(self, now_ms: Int64s) -> int:
        """How many of the events that come at these times share a threshold, which this sets."""
        if now_ms[0] >= 0:
            self._set_time(int(now_ms[0]))
        is_outside = ((now_ms - self._hour_start_ms) // _HOUR_MS != 0) | (self._hour_start_ms < 0)
        changes = np.flatnonzero(is_outside & (now_ms >= 0))
        count = int(changes[0]) if len(changes) else len(now_ms)
        if not self._is_young():
            return count
        if self._events >= self._block_end():
            self._close(_NOW, 1.0)
            self._counts[_NOW], self._block_start = 0, self._events
        return min(count, self._block_end() - self._events)

    def threshold_at(self, now_ms: int) -> float:
        """That which the next event would get. Nothing changes."""
        is_same_hour = now_ms - self._hour_start_ms < _HOUR_MS or self._hour_start_ms < 0
        if is_same_hour and not (self._is_young() and self._events >= self._block_end()):
            return self.threshold
        twin = FlagRate.from_state(*self.state())
        twin.span(np.array([now_ms]))
        return twin.threshold

    def add(self, probabilities: Floats) -> None:
        """The scores of those events at which the model knew the class."""
        bins = _EDGES[1:-1].searchsorted(probabilities, "right")
        self._counts[_NOW] += np.bincount(bins, minlength=len(_EDGES))
        self._counts[_NOW, -1] += np.count_nonzero(probabilities >= np.float64(self.threshold))
        self._events += len(bins)

    def _set_time(self, now_ms: int) -> None:
        """A time before the hour began starts it again, so that wrong times cannot hold it up."""
        if self._hour_start_ms < 0 or now_ms < self._hour_start_ms:
            self._hour_start_ms = now_ms
        elif now_ms - self._hour_start_ms >= _HOUR_MS:
            self._hours, self._hour_start_ms = self._hours + 1, now_ms
            if not self._is_young():
                self._close(_LAST_HOUR, 1 / _HOURS_REMEMBERED)
                self._counts[_LAST_HOUR], self._counts[_NOW] = self._counts[_NOW], 0

    def _is_young(self) -> bool:
        return self._hours < _YOUNG_HOURS or self._block_start * self.share < _FLAGS_REMEMBERED

    def _block_end(self) -> int:
        flags = min(max(self._block_start * self.share / 4, 1), _FLAGS_PER_BLOCK)
        return self._block_start + int(flags / self.share)

    def _close(self, period: int, most_fading: float) -> None:
        counts, flagged = self._counts[:, :-1], float(self._counts[period, -1])
        budget = float(counts[period].sum()) * self.share
        fading = min(most_fading, budget / _FLAGS_REMEMBERED)
        self._surplus = self._surplus / (1 + fading / _SURPLUS_MEMORIES) + flagged - budget
        if remembered := float(counts[_PAST].sum()) * self.share:
            least, most = (1 - _MOST_SHARE) * remembered, (1 - _LEAST_SHARE) * remembered
            if not least <= self._surplus <= most:
                self._surplus = min(max(self._surplus, least), most)
                fading *= _STALE_FADING
        counts[_PAST] = counts[_PAST] / (1 + fading) + counts[period]
        from_top = counts[_PAST, ::-1].cumsum()
        if wanted := from_top[-1] * self.share:
            correction = min(max(1 - self._surplus / wanted, _LEAST_SHARE), _MOST_SHARE)
            wanted = min(wanted * correction, from_top[-1])
            above = int(from_top.searchsorted(wanted))
            at = len(from_top) - 1 - above
            inside = (from_top[above] - wanted) / counts[_PAST, at]
            self.threshold = float(_EDGES[at] + inside * (_EDGES[at + 1] - _EDGES[at]))

    def state(self) -> tuple[dict[str, Any], Doubles]:
        facts = {name: value for name, value in vars(self).items() if name != "_counts"}
        return {name.lstrip("_"): value for name, value in facts.items()}, self._counts.copy()

    @classmethod
    def from_state(cls, facts: dict[str, Any], counts: Doubles) -> "FlagRate":
        rate = cls(facts["share"])
        rate.threshold, rate._counts, rate._hours = (
            facts["threshold"],
            counts.copy(),
            facts["hours"],
        )
        rate._events, rate._block_start = facts["events"], facts["block_start"]
        rate._hour_start_ms, rate._surplus = facts["hour_start_ms"], facts["surplus"]
        return rate
