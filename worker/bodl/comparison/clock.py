"""How far event time has come in the input that is compared. No small group of records moves it."""

from collections import Counter, defaultdict, deque
from statistics import median_low

_WITNESSES = 63  # A partition's time is the median of this many of its latest events.
_EVENTS_PER_READING = 8


class InputClock:
    def __init__(self) -> None:
        self._latest: dict[int, deque[int]] = defaultdict(lambda: deque(maxlen=_WITNESSES))
        self._events: Counter[int] = Counter()
        self._times_ms: dict[int, int] = {}

    def observe(self, partition: int, time_ms: int) -> int:
        """The partition's time, with this event. Negative stands for unknown."""
        if time_ms >= 0:
            latest = self._latest[partition]
            latest.append(time_ms)
            self._events[partition] += 1
            if self._events[partition] % _EVENTS_PER_READING == 0:
                self._times_ms[partition] = median_low(latest)
        return self._times_ms.get(partition, -1)

    @property
    def now_ms(self) -> int:
        """The time that the partitions with half of the events have reached."""
        times_ms = {partition: median_low(latest) for partition, latest in self._latest.items()}
        events = 0
        for partition in sorted(times_ms, key=times_ms.__getitem__):
            events += self._events[partition]
            if 2 * events >= self._events.total():
                return times_ms[partition]
        return -1
