"""Which entities an event is about, and taking entities out of history's tables.

A record from before a field became an entity may be about anyone of that field. It is signed with a
stand-in for all of them, which is the field's tag.
"""

from collections.abc import Mapping

import numpy as np

from bodl.core.features.history.plan import tag_of
from bodl.core.features.history.table import CHANGED, LINK, Rows, by_name, rows_of
from bodl.core.features.history.waiting import Waiting, new_waiting, with_events
from bodl.native.arrays import Flags, Int64s, Keys, Structs
from bodl.native.byte_rows import ByteRows
from bodl.native.jit import kernel
from bodl.native.signatures import add_key
from bodl.storage.row_log import RowLog


@kernel
def sign_steps(
    rows: Int64s, slots: Int64s, entities: Keys, waiting: Waiting, tags: Int64s, signatures: Keys
) -> None:
    """A step with no row is about the event in its slot. `tags` are those of the entity fields."""
    for step, slot in enumerate(slots):
        for field, tag in enumerate(tags):
            if rows[step] >= 0:
                add_key(signatures[step], entities[rows[step], field])
                continue
            key = np.uint64(tag)
            for place in range(waiting.heads[slot]["notes"]):
                if waiting.notes[slot, place]["tag"] == tag:
                    key = waiting.notes[slot, place]["key"]
            add_key(signatures[step], key)


def stand_ins(groups: Mapping[str, str]) -> Keys:
    """Of these entity fields, each with the first field of its group."""
    return np.array([tag_of(*it) for it in groups.items()], np.uint64)


@kernel
def add_keys(signature: Keys, keys: Keys) -> None:
    for key in keys:
        add_key(signature, key)


def tags_in(events: ByteRows, old_tags: list[int]) -> Keys:
    """Of the fields that exported events have noted, as [event, source]."""
    slots = np.arange(len(events.starts))
    return with_events(new_waiting(), slots, events, old_tags).notes["tag"][slots].astype(np.uint64)


def _only_met_with(rows: Rows, own_keys: Keys, partners: Keys, meetings: Int64s) -> Keys:
    """Those of the table's keys that have come no more often than with the erased entities."""
    found = np.flatnonzero(np.isin(own_keys, partners))
    is_theirs = rows.heads["events"][found] <= meetings[partners.searchsorted(own_keys[found])]
    only: Keys = own_keys[found[is_theirs]]
    return only


def with_dependants(entities: Rows, links: Rows, keys: Keys, companions: Keys) -> Keys:
    """A device or a code that has come with nobody else has their history over again.

    `companions` has every key of each of their events that the join still holds.
    """
    heads = links.heads[: links.count]
    owners = heads["owners"]
    is_partner = np.isin(owners, keys)[:, ::-1]
    paired = owners[is_partner]
    partners = np.union1d(paired, companions)
    pair_events = np.broadcast_to(heads["events"][:, None], owners.shape)[is_partner]
    meetings = np.maximum(
        np.bincount(partners.searchsorted(paired), pair_events, len(partners)),
        np.bincount(partners.searchsorted(companions), minlength=len(partners)),
    )
    code_keys = np.where(owners[:, 1], np.uint64(0), owners[:, 0])
    tables = (entities, entities.heads["key"][: entities.count]), (links, code_keys)
    found = np.concatenate([keys, *(_only_met_with(*it, partners, meetings) for it in tables)])
    known: Keys = found[found != 0]
    return known


def without(rows: Rows, keys: Keys, log: RowLog) -> Rows:
    """The last rows move into the gaps, so the next save has little to write."""

    def are_theirs(heads: Structs) -> Flags:
        if heads.dtype == LINK:
            return np.asarray(np.isin(heads["owners"], keys).any(axis=1))
        return np.isin(heads["key"], keys)

    is_gone = are_theirs(rows.heads[: rows.count])
    count = rows.count - int(np.count_nonzero(is_gone))
    gaps, moved = np.flatnonzero(is_gone[:count]), count + np.flatnonzero(~is_gone[count:])
    arrays, changed = by_name(rows).values(), rows.changed
    for array in arrays:
        array[gaps] = array[moved]
        array.resize((count, *array.shape[1:]), refcheck=False)
    rows, changed[gaps] = rows_of(rows.limit, rows.sizes, *arrays), CHANGED
    rows.changed[:] = changed[:count]
    log.drop_copies(lambda block: are_theirs(block["entities"].view(rows.heads.dtype)[:, 0]), count)
    return rows
