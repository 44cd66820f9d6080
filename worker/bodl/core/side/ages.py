"""How a side input's times become features."""

import bisect

from bodl.core.features.history.fading import signed_log
from bodl_schemas.times import DAY_MS, HOUR_MS

MINUTE_MS = 60_000
DISTANCE = ":time after the event"  # After a date's name, as for the event's own dates.
_WITHIN = {"3 minutes": 3 * MINUTE_MS, "an hour": HOUR_MS, "a day": DAY_MS, "a week": 7 * DAY_MS}
_AGES_MS = list(_WITHIN.values())
_AGES = [*(f"under {it} old" for it in _WITHIN), "over a week old"]


def age_in_words(age_ms: int) -> str:
    return _AGES[bisect.bisect_left(_AGES_MS, age_ms)]


def distance(time_ms: int, event_ms: int) -> float:
    return signed_log((time_ms - event_ms) / 1000)
