"""Labels by entity: a record labels every event of its entity that lies within the timeout."""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any

from bodl.core.settings import StreamSettings
from bodl.core.side.keeper import Keeper
from bodl.core.side.store import key_of
from bodl.native.arrays import Flags
from bodl.read.batch import NO_TIME
from bodl.read.side_inputs import SideInput
from bodl.read.side_reader import Key, SideRecord

_PAGE = 64  # Events. Only an entity's newest page is written again for each.
_SKEW_MS = 1000  # A label's time may have been cut to whole seconds.


class EntityLabelKeeper(Keeper):
    """An entity's value is the range of its full pages' numbers, and its newest page.

    A page is the times and ids of some of its events. The join knows whether they still wait.
    """

    def configure(self, side: SideInput, stream: StreamSettings) -> None:
        super().configure(side, stream)
        self._timeout_ms = stream.join.label_timeout_s * 1000
        self.store.kept_writes = 2 * stream.join.max_pending

    def keys_written(self, events: Sequence[Key], records: Sequence[SideRecord]) -> list[int]:
        return [key_of(*key) for key in (*events, *(it.key for it in records))]

    def note(self, ids: Sequence[str], keys: Sequence[Key], times_ms: Sequence[int]) -> None:
        for identifier, key, time_ms in zip(ids, keys, times_ms, strict=True):
            if identifier and all(key):
                self._add(key_of(*key), [time_ms, identifier])

    def _add(self, key: int, entry: list[Any]) -> None:
        first, end, page = self.store.get(key) or (0, 0, [])
        if len(page) == _PAGE:
            self.store.put(_page_key(key, end), {"page": page})
            end, page = end + 1, []
            while first < end and self._is_over(self._page(key, first), entry[0]):
                self.store.put(_page_key(key, first), None)
                first += 1
        self.store.put(key, [first, end, [*page, entry]])

    def _is_over(self, page: list[Any], now_ms: int) -> bool:
        # Twice the timeout leaves room for labels that come late.
        return all(NO_TIME < time_ms < now_ms - 2 * self._timeout_ms for time_ms, _ in page)

    def _page(self, key: int, number: int) -> list[Any]:
        page: list[Any] = (self.store.get(_page_key(key, number)) or {"page": []})["page"]
        return page

    def _entries(self, key: int) -> list[Any]:
        first, end, page = self.store.get(key) or (0, 0, [])
        return [it for number in range(first, end) for it in self._page(key, number)] + page

    def take(self, record: SideRecord) -> list[str]:
        key, ids = key_of(*record.key), []
        if not (entries := self._entries(key)):
            return []
        for number in range(*self.store.get(key)[:2]):
            self.store.put(_page_key(key, number), None)
        self.store.put(key, None)
        for time_ms, identifier in entries:
            delay_ms = 0 if NO_TIME in (time_ms, record.time_ms) else record.time_ms - time_ms
            if delay_ms < -_SKEW_MS:  # It came after what the label tells of, and may get another.
                self._add(key, [time_ms, identifier])
            elif delay_ms <= self._timeout_ms:
                ids.append(identifier)
        self.totals["matches"] += len(ids)
        return list(dict.fromkeys(ids))

    def erase(self, entities: Sequence[Mapping[str, str]]) -> None:
        keys = []
        for key in (key_of(*it) for it in self.whole_keys(entities)):
            end = (self.store.get(key) or (0, 0))[1]
            keys += [key, *(_page_key(key, number) for number in range(end))]
        self.store.erase(keys)

    def erase_events(self, have_left: Callable[[list[str]], Flags]) -> None:
        """Theirs are also listed under a shared device, where nothing says whose they were."""
        store, keys = self.store, self.store.keys().tolist()
        for start in range(0, len(keys), 4096):
            store.fetch(some := keys[start : start + 4096])
            values = {key: it for key in some if (it := store.get(key))}
            pages = {
                key: it["page"] if isinstance(it, dict) else it[2] for key, it in values.items()
            }
            ids = [id for page in pages.values() for _, id in page]
            erased = set(compress(ids, have_left(ids)))
            for key, page in pages.items() if erased else ():
                if len(kept := [it for it in page if it[1] not in erased]) < len(page):
                    page[:] = kept
                    store.put(key, None if values[key] == [0, 0, []] else values[key])
            store.settle()
        store.drop_older_copies()

    def absorb(self, other: Keeper) -> None:
        assert isinstance(other, EntityLabelKeeper)
        keys = other.store.keys().tolist()
        for start in range(0, len(keys), 4096):
            for store in (self.store, other.store):
                store.fetch(keys[start : start + 4096])
            for key in keys[start : start + 4096]:
                for entry in other._entries(key) if isinstance(other.store.get(key), list) else ():
                    self._add(key, entry)
            for store in (self.store, other.store):
                store.settle()


def _page_key(key: int, number: int) -> int:
    return key_of("", str(key), str(number))
