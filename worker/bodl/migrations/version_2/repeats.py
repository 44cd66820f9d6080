"""Version 2 keeps no answers. The join takes a record under a waiting id for an update."""

import numpy as np

from bodl.sections import Section

_TOTALS = ("repeated_events", "updated_events", "reused_id_events", "last_labelled", "longest_lag")


def upgrade(sections: dict[str, Section]) -> None:
    if "join" not in sections:
        return
    facts, arrays = sections["join"]
    facts["totals"] |= dict.fromkeys(_TOTALS, 0)
    empty = {"start": 0, "end": 0, "count": 0, "reused_share": 0.0}
    facts["answers"] = empty | {"firsts": [0], "classes": [[]], "blocks": []}
    arrays["answers"] = np.zeros(0, np.uint64)
