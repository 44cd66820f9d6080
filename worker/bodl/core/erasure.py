"""Erasing entities from a core. A record is theirs if it named one of them in an entity field.

Nothing says whose the records from before a field became an entity are. Those that are only
remembered go with the first erasure in that field. Waiting events stay, as they have yet to teach.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from bodl.core.core import Core
from bodl.core.features.history.erasure import add_keys, stand_ins, tags_in
from bodl.core.join import tables
from bodl.core.join.cohorts import cohorts_at
from bodl.core.join.event_log import Search
from bodl.core.join.sampling import id_keys
from bodl.core.waiting import HISTORY_PART
from bodl.learner.erasure import erase_records, sign_records
from bodl.native.arrays import Flags, Keys
from bodl.native.byte_rows import ByteRows
from bodl.native.signatures import WORDS
from bodl.read.batch import NO_TIME, features_from_rows
from bodl.read.kinds import KindReader
from bodl.read.settings import FieldKinds, FieldMapping, key_parts
from bodl.read.side_reader import key_part
from bodl_schemas.fields import folded

Entities = Mapping[str, Sequence[object]]
"""Their ids by field. An id of several parts is a tuple, or text with `+` between them."""


class Unsearched(NamedTuple):
    """Waiting events from before a field became an entity."""

    events: int
    kept_s: float  # In event time, unless their windows are held open.


def note_new_entities(core: Core, before: FieldKinds, *, is_new_model: bool = False) -> None:
    """The core's fields had other kinds `before`. A new model has signed its own records."""
    groups = core.learner.settings.kinds.groups
    if new := {name: it for name, it in groups.items() if before.groups.get(name) != it}:
        add_keys(signature := np.zeros(WORDS, np.uint64), stand_ins(new))
        core.join.answer_log.sign(signature)
        if not is_new_model:
            sign_records(core.learner, signature)
            core.typical.sign(signature)


def namesakes(kinds: FieldKinds, field: str) -> list[str]:
    """The entity fields that name the same things as this one."""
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
            for name in namesakes(kinds, field)
            for spelling in _spellings(name, ids, mapping)
        )
        self._keys = np.unique(features_from_rows(rows).keys)
        self._stand_ins = {
            field: stand_ins({name: kinds.groups[name] for name in names})
            for field in entities
            if (names := namesakes(kinds, field))
        }
        # By a block's name: whether it has any of theirs, and how many events lack each field.
        self._searched: dict[str, tuple[bool, Counter[str]]] = {}

    def search_ahead(self, most_blocks: int) -> bool:
        """Read more of the waiting events, to make `finish` brief. Says whether all are read."""
        sealed = self._core.join.log.sealed.items()
        unread = list(islice((it for it in sealed if it[1] not in self._searched), most_blocks))
        for number, name in unread:
            search, _, lacking = self._search([number])
            self._searched[name] = bool(search.blocks), lacking
        return len(unread) < most_blocks

    def finish(self) -> dict[str, Unsearched]:
        """No later snapshot needs a block that had anything of theirs. Says what stays."""
        core, lacking = self._core, Counter[str]()
        core.store_waiting()
        if len(self._keys) and (history := core.deriver.history):
            companions, lacking = self._erase_events()
            history.erase(self._keys, companions, core.history_log)
        owners = np.concatenate([self._keys, *self._stand_ins.values()])
        core.join.answer_log.erase(owners)
        erase_records(core.learner, owners)
        core.typical.erase(owners)
        self._erase_side_inputs()
        core.free_blocks()
        return {field: self._unsearched(lacking[field]) for field in self._entities}

    def _search(self, blocks: Sequence[int]) -> tuple[Search, Keys, Counter[str]]:
        """Also, of the events that the join holds: their keys, and how many lack each field."""
        join, history, keys = self._core.join, self._core.deriver.history, self._keys
        companions, lacking = [keys[:0]], Counter[str]()

        def are_theirs(parts: Sequence[ByteRows], is_held: Flags) -> Flags:
            assert history
            none = parts[0]._replace(lengths=0 * parts[0].lengths)  # From before any history.
            events = dict(zip(join.parts, parts, strict=True)).get(HISTORY_PART, none)
            sources, tags = history.keys_in(events), tags_in(events, history.old_tags)
            nearest = keys.take(keys.searchsorted(sources), mode="clip")
            found = np.asarray((nearest == sources).any(axis=1))
            companions.append(sources[found & is_held].ravel())
            for field, wanted in self._stand_ins.items():
                is_lacking = np.isin(tags, wanted).sum(axis=1) < len(wanted)
                lacking[field] += int(np.count_nonzero(is_lacking & is_held & ~found))
            return found

        blocks = blocks if history and len(keys) else ()
        search = join.log.search(join.join.events, blocks, len(join.parts), are_theirs)
        return search, np.concatenate(companions), lacking

    def _erase_events(self) -> tuple[Keys, Counter[str]]:
        """A label that comes later finds no event, and so is never learned."""
        join, log = self._core.join, self._core.join.log
        clear = {name: it for name, (is_theirs, it) in self._searched.items() if not is_theirs}
        likely = [number for number, name in log.sealed.items() if name not in clear]
        search, companions, lacking = self._search([*likely, log.open_block])
        lacking = sum((clear[name] for name in log.sealed.values() if name in clear), lacking)
        rows, early = join.join.events.rows, tables.in_order(join.join.early)
        rows[search.rows] = 0
        numbers = join.join.numbers
        numbers[search.rows[: len(numbers)]] = 0
        join.set_events(rows, numbers)
        log.rewrite(join.join.events, search.blocks)
        join.set_early_labels(early[~np.isin(early["key"], search.keys)])
        # Nothing says whose these ids were. They only tell a duplicate label from an early one.
        join.join = join.join._replace(settled=tables.new_table(tables.SETTLED_ID))
        return companions, lacking

    def _unsearched(self, count: int) -> Unsearched:
        """They are the oldest that the join holds."""
        if not count:
            return Unsearched(0, 0.0)
        join, settings = self._core.join, self._core.join.settings
        rows = join.join.events.rows
        numbers = np.sort(rows["number"][rows["key"] != 0])[:count]
        newest_ms = int(cohorts_at(join.join.cohorts, numbers, "time_ms").max(initial=NO_TIME))
        age_s = 0 if newest_ms == NO_TIME else max(join.now_ms - newest_ms, 0) / 1000
        has_grace = settings.corrections or settings.timeout_label is not None
        kept_s = settings.label_timeout_s + settings.grace_s * has_grace - age_s
        return Unsearched(len(numbers), max(kept_s, 0.0))

    def _erase_side_inputs(self) -> None:
        core = self._core

        def have_left(ids: list[str]) -> Flags:
            rows = np.empty(len(ids), np.int64)
            tables.find_rows(core.join.join.events, id_keys(core.join_ids(ids)), rows)
            return rows < 0

        for keeper in core.side_joiner.keepers:
            own = {folded(path): path for path in keeper.side.event_paths}
            for field, ids in self._entities.items():
                for name in namesakes(core.learner.settings.kinds, field) or [field]:
                    paths = [own.get(folded(it), "") for it in key_parts(name)]
                    if all(paths):
                        parts = (map(key_part, _parts(name, id)) for id in ids)
                        keeper.erase([dict(zip(paths, it, strict=False)) for it in parts])
            keeper.erase_events(have_left)
