"""Two entity tables as one, for models that are put together.

An entity that only one table knows keeps its row. For one that both know, the rows are blended,
which approximates the row that a single table would have had.
"""

import numpy as np

from bodl.core.features.history.labels import MOST_TALLIES, STREAM_LABELS, TALLY
from bodl.core.features.history.loop import settle
from bodl.core.features.history.names import LABEL_SPANS
from bodl.core.features.history.numbers import MOMENTS, USUAL_VALUES
from bodl.core.features.history.table import EntityTable, entity_count, row_arrays
from bodl.core.features.history.trial import SKETCH, Roster
from bodl.native.arrays import Int64s, Keys, Structs
from bodl.native.index import index_of, links_of

Rows = tuple[Structs, ...]  # Entities, and their moments, sketches and tallies.


def combined(ours: EntityTable, theirs: EntityTable, class_indexes: Int64s) -> EntityTable:
    """`ours` has a place for their classes, at `class_indexes`, and for the numbers that count.

    Beyond its bound, the entities that were seen least recently are left out.
    """
    count = entity_count(ours)
    settle(ours)
    settle(theirs)
    own = tuple(array[:count].copy() for array in row_arrays(ours).values())
    other = _in_our_terms(theirs, ours, class_indexes)
    _, in_own, in_other = np.intersect1d(own[0]["key"], other[0]["key"], return_indices=True)
    blends = _blended(_rows_at(own, in_own), _rows_at(other, in_other))
    for array, blend in zip(own, blends, strict=True):
        array[in_own] = blend
    both = [np.concatenate((a, np.delete(b, in_other, 0))) for a, b in zip(own, other, strict=True)]
    kept = np.lexsort((both[0]["seen"], both[0]["last_ms"]))[-ours.max_entities :]
    entities, moments, sketches, tallies = (array[kept].copy() for array in both)
    entities["seen"] = np.arange(1, len(kept) + 1)

    class_counts, known = ours.class_counts.copy(), class_indexes >= 0
    class_counts[class_indexes[known]] += theirs.class_counts[: len(known)][known]
    while class_counts.sum() >= STREAM_LABELS:
        class_counts /= 2
    stream = (ours if ours.stream[0]["now_ms"] else theirs).stream.copy()
    stream["entities"] = stream["sightings"] = len(kept)
    stream["evictions"] = ours.stream["evictions"] + len(both[0]) - len(kept)
    stream["label_total"] = class_counts.sum()
    stream["usual_class"] = class_counts.argmax() if len(class_counts) else 0
    if len(class_counts) > MOST_TALLIES:
        stream["common_classes"] = np.argsort(-class_counts, kind="stable")[:MOST_TALLIES]
    else:
        stream["common_classes"] = range(MOST_TALLIES)
    _add_evidence(ours.roster, theirs.roster)
    return ours._replace(
        stream=stream,
        class_counts=class_counts,
        entities=entities,
        moments=moments,
        sketches=sketches,
        tallies=tallies,
        changed=np.ones(len(kept), np.bool_),
        lookup=index_of(entities, len(kept), links_of(np.argsort(entities["seen"]), len(kept))),
    )


def _rows_at(rows: Rows, indexes: Int64s) -> Rows:
    return tuple(array[indexes] for array in rows)


def _placed_keys(roster: Roster) -> Keys:
    keys: Keys = roster.candidates["key"][roster.places["candidate"]]
    return keys


def _on_both_trials(ours: Roster, theirs: Roster) -> tuple[Int64s, Int64s]:
    keys = [it.candidates["key"][: len(it.evidence)] for it in (ours, theirs)]
    _, here, there = np.intersect1d(keys[0], keys[1], return_indices=True)
    return here, there


def _add_evidence(ours: Roster, theirs: Roster) -> None:
    here, there = _on_both_trials(ours, theirs)
    ours.evidence[here] += theirs.evidence[there]
    ours.candidates["presence"][here] += theirs.candidates["presence"][there]
    ours.candidates["since"] = ours.places["since"] = 0  # Both tables are settled.


def _in_our_terms(theirs: EntityTable, ours: EntityTable, class_indexes: Int64s) -> Rows:
    """Each table numbers its classes and its numeric fields in the order that it met them."""
    count = entity_count(theirs)
    moments = np.zeros((count, ours.moments.shape[1]), MOMENTS)
    keys = _placed_keys(ours.roster), _placed_keys(theirs.roster)
    _, here, there = np.intersect1d(*keys, return_indices=True)
    moments[:, here] = theirs.moments[:count, there]
    sketches = np.zeros((count, ours.sketches.shape[1]), SKETCH)
    here, there = _on_both_trials(ours.roster, theirs.roster)
    sketches[:, here] = theirs.sketches[:count, there]
    tallies = np.zeros((count, ours.tallies.shape[1]), TALLY)
    tallies[:, : theirs.tallies.shape[1]] = theirs.tallies[:count]
    used = tallies["count"] > 0
    tallies["label"][used] = class_indexes[tallies["label"][used]]
    tallies[tallies["label"] < 0] = 0
    return theirs.entities[:count], moments, sketches, tallies


def _blended(first: Rows, second: Rows) -> Rows:
    a, b = first[0], second[0]
    entities = a.copy()
    starts = np.stack((a["first_ms"], b["first_ms"]))  # 0 is unknown.
    entities["first_ms"] = np.where(starts.all(axis=0), starts.min(axis=0), starts.max(axis=0))
    entities["last_ms"] = np.maximum(a["last_ms"], b["last_ms"])
    entities["events"] = np.minimum(a["events"].astype(np.int64) + b["events"], 2**31 - 1)
    entities["labels"] += b["labels"]
    for gap in ("recent_gap", "usual_gap"):
        # Gaps are logarithms, and rates add up. A single event has no gap.
        together = np.maximum(-np.logaddexp(-a[gap], -b[gap]), 0)
        has_both = (a["events"] > 1) & (b["events"] > 1)
        entities[gap] = np.where(has_both, together, np.maximum(a[gap], b[gap]))

    # A span's weights add up to at most that many labels.
    weights = a["label_weights"] + b["label_weights"]
    scales = np.array(LABEL_SPANS) / np.maximum(weights, LABEL_SPANS)
    entities["label_weights"] = weights * scales
    tallies = _summed_tallies(first[3], second[3])
    tallies["weights"] *= scales[:, None, :]
    sketches = np.where(first[2]["count"] >= second[2]["count"], first[2], second[2])
    return entities, _averaged_moments(first[1], second[1]), sketches, tallies


def _averaged_moments(a: Structs, b: Structs) -> Structs:
    moments = np.zeros_like(a)
    for count, names in (("count", ("mean", "spread", "recent_square")), ("non_zero", ("size",))):
        total = a[count] + b[count]
        moments[count] = np.minimum(total, USUAL_VALUES)
        share = b[count] / np.maximum(total, 1)
        for name in names:
            moments[name] = a[name] * (1 - share) + b[name] * share
    return moments


def _summed_tallies(a: Structs, b: Structs) -> Structs:
    """The heaviest classes of both."""
    a, b = a.copy(), b.copy()
    for ours, theirs in np.ndindex(a.shape[1], b.shape[1]):
        x, y = a[:, ours], b[:, theirs]
        same = (x["count"] > 0) & (y["count"] > 0) & (x["label"] == y["label"])
        x["weights"][same] += y["weights"][same]
        x["count"][same] = np.minimum(x["count"][same].astype(int) + y["count"][same], 2**15 - 1)
        x["latest_ms"][same] = np.maximum(x["latest_ms"][same], y["latest_ms"][same])
        y[same] = 0
    both = np.concatenate((a, b), axis=1)
    heaviness = np.where(both["count"] > 0, both["weights"][..., -1], -1)
    order = np.argsort(-heaviness, axis=1, kind="stable")[:, : min(a.shape[1], MOST_TALLIES)]
    return np.take_along_axis(both, order, axis=1)
