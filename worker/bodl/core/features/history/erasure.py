"""Which entities an event is about, and taking entities out of history's tables."""

import numpy as np

from bodl.core.features.history.table import CHANGED, Rows, by_name, rows_of
from bodl.core.features.history.waiting import Waiting
from bodl.native.arrays import Flags, Int64s, Keys
from bodl.native.jit import kernel
from bodl.native.signatures import add_key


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
            for place in range(waiting.heads[slot]["notes"]):
                if waiting.notes[slot, place]["tag"] == tag:
                    add_key(signatures[step], waiting.notes[slot, place]["key"])


def _only_met_with(rows: Rows, own_keys: Keys, partners: Keys, meetings: Int64s) -> Keys:
    """Those of the table's keys that have come no more often than with the erased entities."""
    found = np.flatnonzero(np.isin(own_keys, partners))
    is_theirs = rows.heads["events"][found] <= meetings[partners.searchsorted(own_keys[found])]
    only: Keys = own_keys[found[is_theirs]]
    return only


def without(entities: Rows, links: Rows, keys: Keys, companions: Keys) -> tuple[Rows, Rows]:
    """Without these entities and their pairs.

    A device or a code that has come with nobody else goes too, as its history is theirs again.
    `companions` has every key of each of their events that the join still holds.
    """
    heads = links.heads[: links.count]
    owners, is_erased = heads["owners"], np.isin(heads["owners"], keys)
    is_partner = is_erased[:, ::-1]
    paired = owners[is_partner]
    partners = np.union1d(paired, companions)
    pair_events = np.broadcast_to(heads["events"][:, None], owners.shape)[is_partner]
    meetings = np.maximum(
        np.bincount(partners.searchsorted(paired), pair_events, len(partners)),
        np.bincount(partners.searchsorted(companions), minlength=len(partners)),
    )
    entity_keys = entities.heads["key"][: entities.count]
    code_keys = np.where(owners[:, 1], np.uint64(0), owners[:, 0])
    gone = np.concatenate(
        [
            keys,
            _only_met_with(entities, entity_keys, partners, meetings),
            _only_met_with(links, code_keys, partners, meetings),
        ]
    )
    gone = gone[gone != 0]
    is_linked = np.asarray(np.isin(owners, gone).any(axis=1))
    return _dropped(entities, np.isin(entity_keys, gone)), _dropped(links, is_linked)


def _dropped(rows: Rows, is_gone: Flags) -> Rows:
    kept = np.flatnonzero(~is_gone)
    rows = rows_of(rows.limit, rows.sizes, *(it.take(kept, 0) for it in by_name(rows).values()))
    rows.changed[:] = CHANGED
    return rows
