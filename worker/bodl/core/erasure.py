"""Erasing entities from a core. A record is theirs if it named one of them in an entity field."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bodl.core.features.history import EntityHistory
from bodl.core.join import tables
from bodl.core.join.label_join import LabelJoin
from bodl.core.waiting import HISTORY_PART
from bodl.native.arrays import Flags, Keys
from bodl.native.byte_rows import ByteRows
from bodl.read.batch import features_from_rows
from bodl.read.kinds import KindReader
from bodl.read.settings import FieldKinds, FieldMapping, key_parts
from bodl_schemas.fields import folded

Entities = Mapping[str, Sequence[object]]
"""Their ids by field. An id of several parts is text, with `+` between them."""

_NO_KEYS = np.zeros(0, np.uint64)


class Erased(NamedTuple):
    events: Keys  # The hashes of their ids, as far as the join's log still had them.
    companions: Keys  # Every entity and code of each of those that the join held.


def namesakes(kinds: FieldKinds, field: str) -> list[str]:
    """The entity fields that name the same things as this one."""
    groups = {folded(name): group for name, group in kinds.groups.items()}
    own = groups.get(folded(field))
    return [name for name, group in kinds.groups.items() if group == own]


def history_keys(entities: Entities, kinds: FieldKinds, fields: FieldMapping) -> Keys:
    """As an event with these ids has them."""
    rows = []
    for field, ids in entities.items():
        for name in namesakes(kinds, field)[:1]:
            reader, parts = KindReader(FieldKinds(entities=(name,)), fields), key_parts(name)
            for id in ids:
                record = dict(zip(parts, id_parts(name, id), strict=False))
                if spelled := reader.take(record).entities[name]:
                    rows.append({name: spelled})
                if isinstance(id, str) and "=" in id:  # An object's members, as `a=1,b=2`.
                    members = (it.partition("=") for it in id.split(","))
                    record = {f"{name}.{member}": value for member, _, value in members}
                    rows.append({name: reader.take(record).entities[name] or id})
    return np.unique(features_from_rows(rows).keys)


def id_parts(field: str, id: object) -> Sequence[object]:
    count = len(key_parts(field))
    if count > 1 and isinstance(id, tuple | list):
        return id
    return str(id).split("+", count - 1) if count > 1 else [id]


def erase_events(join: LabelJoin, history: EntityHistory, keys: Keys) -> Erased:
    """No slot may be in use. A label that comes later finds no event, and is never learned."""
    place = join.parts.index(HISTORY_PART) if HISTORY_PART in join.parts else None
    companions = [_NO_KEYS]

    def are_theirs(parts: Sequence[ByteRows], is_held: Flags) -> Flags:
        if place is None:
            return np.zeros_like(is_held)
        sources = history.keys_in(parts[place])
        found = np.asarray(np.isin(sources, keys).any(axis=1))
        companions.append(sources[found & is_held].ravel())
        return found

    search = join.log.search(join.join.events, len(join.parts), are_theirs)
    rows = join.join.events.rows
    rows[search.rows] = 0
    join.set_events(rows)
    join.log.rewrite(join.join.events, search.blocks)
    early = tables.in_order(join.join.early)
    join.set_early_labels(early[~np.isin(early["key"], search.keys)])
    # Nothing says whose these ids were. They only tell a duplicate label from an early one.
    join.join = join.join._replace(settled=tables.new_table(tables.SETTLED_ID))
    join.answer_log.erase(keys)
    return Erased(search.keys, np.concatenate(companions))
