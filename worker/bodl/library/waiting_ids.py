"""The library's predictions that wait for labels: which id has which of the learner's slots."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from bodl.core.join.sampling import SHARE_STEP, SPARE_PART, draw_of, id_key, raised_share

# There is no clock, so a sampled id expires after this many times the bound in newer ids.
LONGEST_WAIT = 64
MANY_MISSES = 100


class _Entry(NamedTuple):
    slot: int
    number: int
    draw: float
    answer: bytes = b""  # See `first_answers`.


class WaitingIds:
    """Past the bound the oldest makes way, which is right where most ids never get a label.

    Where every label comes too late for that, it keeps a sample as a task does, and the latest id.
    """

    def __init__(self) -> None:
        self.share = 1.0
        self._entries: OrderedDict[str, _Entry] = OrderedDict()  # Oldest first.
        self._free_slots: list[int] = []
        self._count = 0
        self._misses = 0  # Labels that were lost since the last one that came in time.

    def __contains__(self, id: str) -> bool:
        return id in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def slot_for(self, id: str, bound: int) -> int:
        if id not in self._entries:
            self._count += 1
            self._make_room(bound)
            slot = self._free_slots.pop() if self._free_slots else len(self._entries)
            self._entries[id] = _Entry(slot, self._count, draw_of(id_key(id)))
        return self._entries[id].slot

    def answer_of(self, id: str) -> bytes:
        """Empty if the id does not wait."""
        return self._entries[id].answer if id in self._entries else b""

    def keep_answer(self, id: str, answer: bytes) -> None:
        self._entries[id] = self._entries[id]._replace(answer=answer)

    def take(self, id: str, bound: int) -> int:
        """The slot of an id whose label has come."""
        if self.share == 1 or self._count - self._entries[id].number < bound:
            self._misses, self.share = 0, 1.0
        return self._pop(id)

    def miss(self) -> None:
        """A label is lost, as its id does not wait."""
        self._misses += 1

    def _pop(self, id: str) -> int:
        self._free_slots.append(self._entries.pop(id).slot)
        return self._free_slots[-1]

    def _make_room(self, bound: int) -> None:
        entries = self._entries
        if self._misses < MANY_MISSES:
            if len(entries) >= bound:
                self._pop(next(iter(entries)))
            return
        while entries and next(iter(entries.values())).number < self._count - LONGEST_WAIT * bound:
            self._pop(next(iter(entries)))
        if self.share < 1:
            if entries and entries[latest := next(reversed(entries))].draw >= self.share:
                self._pop(latest)
            self.share = raised_share(self.share, len(entries) / bound, bound)
        if len(entries) >= bound:
            while len(entries) >= bound - bound // SPARE_PART:
                self.share *= SHARE_STEP
                for id in [id for id, entry in entries.items() if entry.draw >= self.share]:
                    self._pop(id)

    def facts(self) -> dict[str, Any]:
        return {
            "pending": [(id, entry.slot) for id, entry in self._entries.items()],
            "pending_ages": [self._count - entry.number for entry in self._entries.values()],
            "pending_answers": [entry.answer.hex() for entry in self._entries.values()],
            "free_slots": list(self._free_slots),
            "share": self.share,
            "misses": self._misses,
        }

    @classmethod
    def from_facts(cls, facts: Mapping[str, Any]) -> "WaitingIds":
        waiting = cls()
        waiting.share, waiting._free_slots = facts["share"], list(facts["free_slots"])
        waiting._misses = facts["misses"]
        stored = zip(facts["pending"], facts["pending_ages"], facts["pending_answers"], strict=True)
        for (id, slot), age, answer in stored:
            waiting._entries[id] = _Entry(slot, -age, draw_of(id_key(id)), bytes.fromhex(answer))
        return waiting
