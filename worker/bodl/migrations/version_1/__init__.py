"""From format version 1 to 2."""

import numpy as np

from bodl.migrations.version_1 import join, learner
from bodl.sections import Section


def upgrade(sections: dict[str, Section]) -> None:
    learner.upgrade(sections)
    if "task" in sections:
        _split_task(sections)
        _add_live_quality(sections)
        join.upgrade(sections)
    if "library" in sections:
        sections["library"].facts["share"] = 1.0
    _keep_literal_reading(sections)
    _add_field_kinds(sections)
    sections["learner"].facts["sorts_features"] = False  # It takes them as a record has them.


def _split_task(sections: dict[str, Section]) -> None:
    """Version 1 has the settings and counts of every stage in one section."""
    task = sections.pop("task").facts
    sections["decide"] = sections["quality"]
    del sections["quality"]
    for stage, settings, source, facts in (
        ("decode", ["limits"], task, []),
        ("extract", ["fields"], task, []),
        ("join", ["join"], task, []),
        ("learn", ["frozen"], task["counters"], ["predictions", "alerts"]),
        ("decide", [], task, ["rejections", "last_rejection"]),
        ("encode", ["output_format"], task, ["last_alert", "event_offset"]),
    ):
        section = sections.setdefault(stage, Section({}, {}))
        section.facts["settings"] = {name: task["settings"][name] for name in settings}
        section.facts.update({name: source[name] for name in facts})
    _add_answers(sections["decide"])


def _add_answers(decide: Section) -> None:
    """Version 1 has no flag rates and no explanations."""
    decide.facts["settings"]["answers"] = {}
    decide.facts.update(flag_rates={}, class_counts={}, explanations=0)


def _add_live_quality(sections: dict[str, Section]) -> None:
    """Version 1 keeps no figures by class, so they start with no step behind them."""
    for name, width in (("live_events", 96), ("live_labels", 353)):
        sections["decide"].arrays[f"{name}.blocks"] = np.zeros((1, 0, width), np.float32)
        sections["decide"].arrays[f"{name}.counts"] = np.zeros(2, np.int64)


def _keep_literal_reading(sections: dict[str, Section]) -> None:
    """Version 1 matches names exactly and takes "True" and "N/A" for categories."""
    section = sections.setdefault("extract", Section({"settings": {"fields": {}}}, {}))
    section.facts["settings"]["fields"]["literal"] = True


def _add_field_kinds(sections: dict[str, Section]) -> None:
    """Version 1 has none, and so no history."""
    sections["learner"].facts["settings"] |= {"kinds": {}, "max_entities": 1_000_000}
    sections["derive"] = Section({"settings": {}}, {})
