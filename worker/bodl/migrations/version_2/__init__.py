"""From format version 2 to 3."""

import numpy as np

from bodl.migrations.version_2 import audit, clock, history, learner, library, readings, trees
from bodl.sections import Section

_TOTALS = ("repeated_events", "updated_events", "reused_id_events", "last_labelled", "longest_lag")


def upgrade(sections: dict[str, Section]) -> None:
    """Each part has a step of its own."""
    _note_no_labels_topic(sections)
    _add_side_inputs(sections)
    library.upgrade(sections)
    history.upgrade(sections)
    learner.upgrade(sections)
    trees.upgrade(sections)
    _add_answers(sections)
    sections["learner"].facts["settings"] |= {"regression": False, "interval": 0.9}
    _add_owners(sections)
    audit.upgrade(sections)
    readings.upgrade(sections)
    clock.upgrade(sections)


def _add_side_inputs(sections: dict[str, Section]) -> None:
    """Version 2 has none, and no label for an unknown outcome."""
    sections["extract"].facts["settings"] |= {"side_inputs": [], "label_time_field": None}
    if "join" in sections:
        sections["join"].facts["settings"]["join"]["unknown_label"] = None


def _note_no_labels_topic(sections: dict[str, Section]) -> None:
    """Version 2 keeps no such fact. A worker puts the truth here once its replay is over."""
    sections["extract"].facts["has_labels_topic"] = False


def _add_owners(sections: dict[str, Section]) -> None:
    """Version 2 has not noted whose the remembered records are. So each counts as everyone's."""
    if "learner" in sections:
        facts, arrays = sections["learner"]
        owners = np.zeros((len(arrays["memory.kept.step"]), 4), np.uint64)
        has_entities = facts["settings"]["kinds"].get("entities")
        arrays["memory.kept.owners"] = ~owners if has_entities else owners


def _add_answers(sections: dict[str, Section]) -> None:
    """Version 2 keeps no answers. The join takes a record under a waiting id for an update."""
    if "join" not in sections:
        return
    facts, arrays = sections["join"]
    facts["totals"] |= dict.fromkeys(_TOTALS, 0)
    empty = {"start": 0, "end": 0, "count": 0, "reused_share": 0.0}
    facts["answers"] = empty | {"firsts": [0], "classes": [[]], "blocks": []}
    arrays["answers"] = np.zeros(0, np.uint64)
