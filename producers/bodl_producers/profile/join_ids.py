"""A worker's check on its first records that labels are joined by the right field."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from bodl_producers.profile.input_sample import id_of
from bodl_producers.profile.names import Hint, hint_of
from bodl_schemas.layout import value_at

Records = Sequence[Mapping[str, Any]]  # Values by path, with the key and the headers.

_FEWEST_MATCHES = 5
_MOST_PATHS = 200


class Rival(NamedTuple):
    """Where events and labels may have the id that they share, in place of the field in use."""

    in_events: str
    in_labels: str
    is_sure: bool

    def sentence(self, id_field: str) -> str:
        option = "--id-field" if self.in_events == self.in_labels else "--label-id-field"
        return (
            f"Labels are joined to events by {id_field!r}, which may be the label's own id, while "
            f"{self.in_labels!r} names the event. If so, give {option} {self.in_labels}. If not, "
            f"confirm it with --label-id-field {id_field}."
        )


def _unique_ids(records: Records, share: float) -> dict[str, list[str]]:
    """By path, of the fields whose values hardly repeat, and that are no time or quantity."""
    paths = list({path: 0 for record in records for path in record})[:_MOST_PATHS]
    found = {}
    for path in paths:
        if path and hint_of(path) not in (Hint.TIME, Hint.QUANTITY):
            ids = [it for record in records if (it := id_of(record.get(path)))]
            if len(set(ids)) >= share * len(records):
                found[path] = ids
    return found


def _rises(ids: Sequence[str]) -> bool:
    """As a serial number does, which is given out in the order of its own topic."""
    steps = [(len(a), a) < (len(b), b) for a, b in pairwise(ids)]
    return sum(steps) >= 0.98 * len(steps)


def rival_id(events: Records, labels: Records, id_field: str) -> Rival | None:
    event_ids, own = (
        [id_of(value_at(it, id_field)) or "" for it in side] for side in (events, labels)
    )
    known, in_events, found = set(event_ids) - {""}, _unique_ids(events, 0.9), []
    for path, ids in _unique_ids(labels, 0.8).items():
        if ids == own:
            continue
        if path in in_events:  # Both have it, so they must agree on which id goes with it.
            by_value = {id_of(it.get(path)): id for it, id in zip(events, event_ids, strict=True)}
            pairs = zip((by_value.get(id_of(it.get(path))) for it in labels), own, strict=True)
            agree = [theirs == ours for theirs, ours in pairs if theirs]
            if len(agree) >= _FEWEST_MATCHES and 2 * sum(agree) < len(agree):
                found.append(Rival(path, path, True))
        elif len(known.intersection(ids)) >= _FEWEST_MATCHES and all(
            it.get(path) is None for it in events
        ):
            is_sure = known.isdisjoint(own) or (_rises(own) and not _rises(ids))
            if is_sure or _rises(own) or not _rises(ids):
                found.append(Rival(id_field, path, is_sure))
    return max(found, key=lambda it: (it.is_sure, hint_of(it.in_labels) is Hint.ID), default=None)
