"""Erasing entities from a core. A record is theirs if it named one of them in an entity field."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from bodl.core.core import Core
from bodl.core.join import tables
from bodl.core.join.event_log import Search
from bodl.core.join.sampling import id_keys
from bodl.core.waiting import HISTORY_PART
from bodl.learner.erasure import erase_records
from bodl.native.arrays import Flags, Keys
from bodl.native.byte_rows import ByteRows
from bodl.read.batch import features_from_rows
from bodl.read.kinds import KindReader
from bodl.read.settings import FieldKinds, FieldMapping, key_parts
from bodl.read.side_reader import key_part
from bodl_schemas.fields import folded

Entities = Mapping[str, Sequence[object]]
"""Their ids by field. An id of several parts is a tuple, or text with `+` between them."""


def namesakes(kinds: FieldKinds, field: str) -> list[str]:
    """The entity fields that name the same things as this one. The first gives their keys."""
    own = {folded(name): group for name, group in kinds.groups.items()}.get(folded(field))
    return [name for name, group in kinds.groups.items() if group == own]


def _parts(field: str, id: object) -> Sequence[object]:
    if (count := len(key_parts(field))) == 1:
        return [id]
    return id if isinstance(id, tuple) else str(id).split("+", count - 1)


def _spellings(field: str, ids: Iterable[object], mapping: FieldMapping) -> Iterator[str]:
    """As the reader gives them for an event. `a=1,b=2` may stand for an object."""
    reader, paths = KindReader(FieldKinds(entities=(field,)), mapping), key_parts(field)
    for id in ids:
        parts = dict(zip(paths, _parts(field, id), strict=False))
        opened: dict[str, object] = {}
        for path, part in parts.items():
            members = [it.partition("=") for it in str(part).split(",")]
            is_object = all(sign for _, sign, _ in members)
            opened |= (
                {f"{path}.{name}": it for name, _, it in members} if is_object else {path: part}
            )
        yield from filter(None, (reader.take(it).entities[field] for it in (parts, opened)))


class Erasure:
    """The core may take steps until `finish`. Only that changes it."""

    def __init__(self, core: Core, entities: Entities) -> None:
        self._core, self._entities = core, entities
        kinds, mapping = (
            core.learner.settings.kinds,
            core.stream.readings.added_to(core.stream.fields),
        )
        rows = (
            {name: spelling}
            for field, ids in entities.items()
            for name in namesakes(kinds, field)[:1]
            for spelling in _spellings(name, ids, mapping)
        )
        self._keys = np.unique(features_from_rows(rows).keys)
        self._searched: dict[str, bool] = {}  # By a block's name, whether it has any of theirs.

    def search_ahead(self, most_blocks: int) -> bool:
        """Read more of the waiting events, to make `finish` brief. Says whether all are read."""
        sealed = self._core.join.log.sealed.items()
        unread = list(islice((it for it in sealed if it[1] not in self._searched), most_blocks))
        found = self._search([number for number, _ in unread])[0].blocks
        self._searched |= {name: number in found for number, name in unread}
        return len(unread) < most_blocks

    def finish(self) -> None:
        """No later snapshot needs a block that had anything of theirs."""
        core, events = self._core, np.zeros(0, np.uint64)
        core.store_waiting()
        if len(self._keys) and (history := core.deriver.history):
            events, companions = self._erase_events()
            history.erase(self._keys, companions, core.history_log)
        erase_records(core.learner, self._keys)
        core.typical.erase(self._keys)
        self._erase_side_inputs(events)
        core.free_blocks()

    def _search(self, blocks: Sequence[int]) -> tuple[Search, Keys]:
        """Also gives every entity and code of each of their events that the join holds."""
        join, history, keys = self._core.join, self._core.deriver.history, self._keys
        companions = [keys[:0]]

        def are_theirs(parts: Sequence[ByteRows], is_held: Flags) -> Flags:
            assert history
            sources = history.keys_in(parts[join.parts.index(HISTORY_PART)])
            nearest = keys.take(keys.searchsorted(sources), mode="clip")
            found = np.asarray((nearest == sources).any(axis=1))
            companions.append(sources[found & is_held].ravel())
            return found

        blocks = blocks if history and len(keys) and HISTORY_PART in join.parts else ()
        search = join.log.search(join.join.events, blocks, len(join.parts), are_theirs)
        return search, np.concatenate(companions)

    def _erase_events(self) -> tuple[Keys, Keys]:
        """A label that comes later finds no event, and so is never learned."""
        join, log = self._core.join, self._core.join.log
        likely = [number for number, name in log.sealed.items() if self._searched.get(name, True)]
        search, companions = self._search([*likely, log.open_block])
        rows, early = join.join.events.rows, tables.in_order(join.join.early)
        rows[search.rows] = 0
        numbers = join.join.numbers
        numbers[search.rows[: len(numbers)]] = 0
        join.set_events(rows, numbers)
        log.rewrite(join.join.events, search.blocks)
        join.set_early_labels(early[~np.isin(early["key"], search.keys)])
        # Nothing says whose these ids were. They only tell a duplicate label from an early one.
        join.join = join.join._replace(settled=tables.new_table(tables.SETTLED_ID))
        join.answer_log.erase(self._keys)
        return search.keys, companions

    def _erase_side_inputs(self, events: Keys) -> None:
        core = self._core

        def are_erased(ids: list[str]) -> Flags:
            return np.isin(id_keys(core.join_ids(ids)), events)

        for keeper in core.side_joiner.keepers:
            own = {folded(path): path for path in keeper.side.event_paths}
            for field, ids in self._entities.items():
                for name in namesakes(core.learner.settings.kinds, field) or [field]:
                    paths = [own.get(folded(it), "") for it in key_parts(name)]
                    if all(paths):
                        parts = (map(key_part, _parts(name, id)) for id in ids)
                        keeper.erase([dict(zip(paths, it, strict=False)) for it in parts])
            if len(events):
                keeper.erase_events(are_erased)
