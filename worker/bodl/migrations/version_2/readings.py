"""Version 2 does not say how a file's columns were read, so that is told from what the model saw.

Text that spells a number or a date is read as one in a field that the model has learned as a
number, unless it has also seen such text there as a category.
"""

import numpy as np

from bodl.sections import Section

_TEXT_BYTES = 48  # The alerts keep a length and then the text. At this length it was cut short.


def upgrade(sections: dict[str, Section]) -> None:
    arrays = {"numbers": np.zeros(0, np.uint64)}
    sections["habits"] = Section({"booleans": [], "time_unit": None}, arrays)
    if "decide" in sections:
        sections["decide"].facts["skipped"] = 0
    sections["extract"].facts.pop("boolean_classes", None)  # The model's classes now tell.
    settings, numbers = sections["extract"].facts["settings"], _numbers(sections)
    settings["fields"].setdefault("numeric", [])  # The library's files of version 1 have none.
    columns = [{"fields": numbers, "kind": "numbers or dates"}] if numbers else []
    settings["readings"] = {"columns": columns, "numeric": []}
    settings["readings"] |= {"verbatim_ids": True, "verbatim_values": True}


def _numbers(sections: dict[str, Section]) -> list[str]:
    """The learner knows a feature by its key, which is even for a number. Alerts have the names."""
    if "alerts" not in sections:
        return []
    learned, watched = set(sections["learner"].arrays["columns.key"].tolist()), sections["alerts"]
    numbers, codes = set(), set()
    for key, texts in zip(watched.arrays["keys"].tolist(), watched.arrays["names"], strict=True):
        name, category = (it[1 : it[0] + 1].tobytes().decode(errors="ignore") for it in texts)
        if key % 2 == 0 and key in learned and texts[0, 0] < _TEXT_BYTES:
            numbers.add(name)
        elif key % 2 and category.lstrip(" +-.")[:1].isdigit():
            codes.add(name)
    return sorted(numbers - codes)
