"""The learner's sections, from format version 1 to 2. The lists here are version 1's, for good."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bodl.sections import Section

_RISE = ["records", "errors", *["evidence"] * 6, *["aged_evidence"] * 6]
_DDM = ["records", "errors", "lowest_rate", "lowest_deviation"]
_ALERT_TABLES = {
    "counts": "records labels learned learned_before classes columns quiet_records quiet_until "
    "rise_length",
    "bursts": "records errors last_errors blocks dispersion surplus baseline_records "
    "baseline_errors quiet",
    "columns": "set count highest lowest origin total squares previous changes start "
    "narrow_samples last_mean moves net_moves",
    "series": "age centre wander slack largest_shift settling evidence run_blocks run_sum "
    "run_squares run_band run_start",
    "rise": " ".join(_RISE),
}
_RENAMED = {  # Starts of names, applied in order.
    "tally.": "counters.",
    "census.slots": "sizes.inputs",
    "census.hand": "sizes.cursor",
    "census.": "sizes.",
    "memory.marks.": "memory.counters.",
    "memory.inputs.items.slot": "memory.inputs.items.index",
    "history.race.lead": "baseline.advantage",
    "history.race.": "baseline.",
    "tickets.held": "predictions.pending",
    "tickets.": "predictions.",
    "ballots.": "votes.",
}
_LANES, _VOTES, _NEIGHBOURS = 16, 7, 512
_NEW_IN_RECIPE = {
    "rehearsal": False,
    "count_biases": False,
    "changes_as_predicted": False,
    "slow_column_lag": 0,
    "early_takeover": False,
    "average_lag_share": 0.0,
}
_NEW_FIELDS = {  # They start at zero.
    "baseline": "just_changed right_streak records_left right_after saw_change",
    "memory.classes": "last_step gap weight",
    "slow_columns.summary": "lag watched withheld proven",
    "slow_columns.paces": "first_step last_step seen last_value step_square square evidence",
}


def upgrade(sections: dict[str, Section]) -> None:
    if "alerts" in sections:
        arrays = sections["alerts"].arrays
        arrays["outcomes"] = _take(arrays, "history")
        for name, fields in _ALERT_TABLES.items():
            shape = {"series": (-1, 3)}.get(name, (-1,))
            _name_fields(arrays, name, _take(arrays, name), fields.split(), shape)
        _add_cycles_and_tails(arrays)
    if "learner" in sections:
        for section in {"learner", "held"} & sections.keys():
            arrays = sections[section].arrays
            for old, new in _RENAMED.items():
                for name in [name for name in arrays if name.startswith(old)]:
                    arrays[new + name.removeprefix(old)] = arrays.pop(name)
        facts, arrays = sections["learner"]
        facts["recipe"]["confirmation_records"] = _take(facts["recipe"], "patience")
        # One array held whichever test the recipe has. The other test starts anew.
        trigger, ddm = _take(arrays, "trigger"), facts["recipe"]["ddm"]
        _name_fields(arrays, "ddm", trigger if ddm else np.array([0.0, 0.0, 1.0, 1.0]), _DDM)
        _name_fields(arrays, "trigger", np.zeros(len(_RISE)) if ddm else trigger, _RISE)
        _name_fields(arrays, "sure_trigger", _take(arrays, "sure_trigger"), _RISE)
        _list_voters(sections)
        _add_unused_state(sections)


def _add_cycles_and_tails(arrays: dict[str, NDArray[Any]]) -> None:
    """Version 1 remembers no levels and has no series for a number's tails. Both start empty."""
    columns = len(arrays["keys"])
    for name in [name for name in arrays if name.startswith("series.")]:
        arrays[name] = np.pad(arrays[name], ((0, 0), (0, 2)))
    arrays["series.level"] = arrays["series.centre"].copy()
    for table, shape, value, fields in (
        ("series", (columns, 5), -np.inf, "peak left_high older_high"),
        ("series", (columns, 5), np.inf, "trough left_low older_low"),
        ("columns", columns, 0.0, "seen switches next_record"),
        ("tails", (columns, 2), 0.0, "reach samples empty_samples count hits total start"),
        ("tails", (columns, 2), np.inf, "cut"),
        ("tails", (columns, 2), -np.inf, "extreme"),
        ("clock", 1, 0.0, "last_ms earlier_ms epoch_ms epoch_records"),
        ("clock", 1, 1.0, "epochs"),  # The model is past its first day.
    ):
        for field in fields.split():
            arrays[f"{table}.{field}"] = np.full(shape, value)


def _take(named: dict[str, Any], name: str) -> Any:
    value = named[name]  # Unlike `pop`, this says clearly what is missing.
    del named[name]
    return value


def _name_fields(
    arrays: dict[str, NDArray[Any]],
    name: str,
    table: NDArray[Any],
    fields: list[str],
    shape: tuple[int, ...] = (-1,),
) -> None:
    """Split a matrix of doubles by its columns. A field that is listed again is a vector."""
    table = table.reshape(*shape, len(fields))
    for field in fields:
        first, count = fields.index(field), fields.count(field)
        arrays[f"{name}.{field}"] = table[..., slice(first, first + count) if count > 1 else first]


def _list_voters(sections: dict[str, Section]) -> None:
    """Version 1 has a lane and arrays for every voter. Version 2, only for the model's own."""
    facts, arrays = sections["learner"]
    table, shares = _take(arrays, "neighbours"), _take(arrays, "history.shares")
    facts["voters"], lanes = [], [0, 1, 2, 3]
    if facts["recipe"]["neighbours"]:
        facts["voters"].append("neighbours")
        arrays["voters.neighbours.table"] = table
        lanes += [4]
    if facts["recipe"]["label_history"]:
        facts["voters"].append("recent_labels")
        arrays["voters.recent_labels.shares"] = shares
        arrays["voters.recent_labels.last"] = arrays["baseline.last_label"].copy()
        lanes += [5, 6]
    rows = [0, 1, *(2 + lane for lane in lanes)]  # Weights, floors, then the covariance.
    columns = lanes + [_LANES - 1] * (_LANES - len(lanes))  # The last lane was never in use.
    arrays["mixer"] = arrays["mixer"].reshape(-1, _LANES)[np.ix_(rows, columns)].ravel()
    if "held" in sections:
        pending, kept = sections["held"].arrays, [*lanes, _VOTES]
        pending["votes.items"] = pending["votes.items"].reshape(-1, _VOTES + 1)[:, kept].ravel()
        pending["votes.lengths"] = pending["votes.lengths"] // (_VOTES + 1) * len(kept)


def _add_unused_state(sections: dict[str, Section]) -> None:
    """Version 2's additions to the recipe are switched off, and every record has the weight 1."""
    facts, arrays = sections["learner"]
    facts["recipe"].update(_NEW_IN_RECIPE)
    for name, fields in _NEW_FIELDS.items():
        length = {"memory.classes": len(arrays["memory.classes.seen"]), "slow_columns.paces": 0}
        arrays |= {f"{name}.{field}": np.zeros(length.get(name, 1)) for field in fields.split()}
    for name in ("keys", "values"):
        arrays[f"raw_episodes.{name}.lengths"] = np.zeros(0, np.int32)
        arrays[f"raw_episodes.{name}.items"] = np.zeros(0)
    arrays["slow_columns.withheld"] = arrays["slow_columns.counts"] = np.zeros(0)
    arrays["counters.usual_weight"] = np.ones(1)
    arrays["memory.kept.weight"] = np.ones(len(arrays["memory.kept.step"]))
    if "neighbours" in facts["voters"]:
        arrays["voters.neighbours.weights"] = np.ones(_NEIGHBOURS)
    if "held" in sections:
        pending = sections["held"].arrays
        pending["predictions.weight"] = pending["predictions.pending"].astype(np.float32)
        pending["changes.lengths"] = np.zeros_like(pending["votes.lengths"])
        pending["changes.items.index"] = pending["changes.items.level"] = np.zeros(0)
