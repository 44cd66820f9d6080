"""The join as a snapshot section and back. The names here are part of the format."""

from typing import Any

import numpy as np

from bodl.core.join.clock import WITNESS, new_clock
from bodl.core.join.cohorts import COHORT, cohorts_of, live_cohorts
from bodl.core.join.label_join import OWN_PARTITION, LabelJoin
from bodl.core.join.layout import STORED_TOTALS
from bodl.core.join.tables import EARLY_LABEL, EVENT, SETTLED_ID, in_order, table_of
from bodl.native.arrays import Arrays, Keys, Structs, copied
from bodl.native.texts import pack_texts, unpack_texts
from bodl.sections import Section


def save_join(table: LabelJoin, *, by_change: bool) -> Section:
    """With `by_change`, a large index goes to blocks, as far as it has changed since last time."""
    join, events = table.join, table.join.events
    facts, arrays = table.log.state(events)
    facts |= {
        "totals": {name: int(join.totals[0][name]) for name in STORED_TOTALS},
        "share": table.share,
        "clock": _facts(join.clock.state),
        "timeline": _facts(join.cohorts.state, "first", "last"),
        "coverage": _facts(join.coverage),
        "classes": table.texts.texts(join.classes[: join.totals[0]["class_end"]]),
        "parts": list(table.parts),
        "model": table.model,
        "history": table.history,
        "index": None,
    }
    facts["answers"], answers = table.answer_log.state(by_change=by_change)
    arrays |= answers
    if by_change:
        changed = np.flatnonzero(events.changed)
        used = int(events.sizes[0]["used"])
        facts["index"] = table.index_log.save(
            _index(table, events.rows, join.numbers), used, changed
        )
        events.changed[changed] = False
    if facts["index"] is None:
        rows = in_order(events)
        arrays |= copied(_index(table, rows, table.numbers_of(rows)))
    arrays |= copied({"early": in_order(join.early), "settled": in_order(join.settled)})
    witnesses = join.clock.witnesses[: join.clock.state[0]["times"]]
    arrays |= copied({"witnesses": witnesses, "cohorts": live_cohorts(join.cohorts)})
    arrays["early_texts"] = pack_texts(map(str, table.texts.texts(arrays.pop("early.label"))))
    return Section(facts, arrays)


def _index(table: LabelJoin, events: Structs, numbers: Keys) -> Arrays:
    return {"events": events} | ({"numbers": numbers} if table.has_numbers else {})


def _facts(struct: Structs, *left_out: str) -> dict[str, Any]:
    return {it: struct[0][it].tolist() for it in struct.dtype.names or () if it not in left_out}


def _fill(struct: Structs, facts: dict[str, Any], *left_out: str) -> None:
    for name in _facts(struct, *left_out):
        struct[name] = facts[name]


def _rows(arrays: Arrays, name: str, item: np.dtype[Any]) -> Structs:
    fields: tuple[str, ...] = item.names or ()
    rows = np.zeros(len(arrays[f"{name}.{fields[0]}"]), item)
    for field in fields:
        if (name, field) != ("early", "label"):
            rows[field] = arrays[f"{name}.{field}"]
    return rows


def load_join(table: LabelJoin, section: Section) -> None:
    """Into a new join."""
    facts, arrays = section
    for name in STORED_TOTALS:
        table.join.totals[name] = facts["totals"][name]
    table.join.totals["share"] = facts["share"]
    table.parts, table.model, table.history = list(facts["parts"]), facts["model"], facts["history"]
    table.set_classes(table.texts.keys(facts["classes"]))
    early = _rows(arrays, "early", EARLY_LABEL)
    early["label"] = table.texts.keys(unpack_texts(arrays["early_texts"]))
    early["partition"][early["partition"] == OWN_PARTITION] = table.model_number
    table.set_early_labels(early)
    if facts["index"] is None:
        events = _rows(arrays, "events", EVENT)
        numbers = arrays["numbers"].copy() if table.has_numbers else table.join.numbers
    else:
        events = np.zeros(facts["index"]["count"], EVENT)
        numbers = np.zeros(len(events) * table.has_numbers, np.uint64)
        table.index_log.load(facts["index"], _index(table, events, numbers))
    clock, cohorts = new_clock(), cohorts_of(_rows(arrays, "cohorts", COHORT))
    witnesses = _rows(arrays, "witnesses", WITNESS)
    clock.witnesses[: len(witnesses)] = witnesses
    _fill(clock.state, facts["clock"])
    _fill(cohorts.state, facts["timeline"], "first", "last")
    _fill(table.join.coverage, facts["coverage"])
    table.join = table.join._replace(
        clock=clock,
        cohorts=cohorts,
        events=table_of(events),
        numbers=numbers,
        settled=table_of(_rows(arrays, "settled", SETTLED_ID)),
    )
    table.answer_log.restore(facts["answers"], arrays)
    table.count_events()
    table.log.restore(facts, arrays, table.join.events)
