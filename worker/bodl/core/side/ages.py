"""How a side input's times become features."""

from bodl.core.features.history.fading import signed_log
from bodl.native.jit import subroutine
from bodl_schemas.times import DAY_MS, HOUR_MS

MINUTE_MS = 60_000
DISTANCE = ":time after the event"  # After a date's name, as for the event's own dates.
SPANS = {"an hour": HOUR_MS, "a day": DAY_MS, "a month": 30 * DAY_MS}  # In each, a count fades.
SPANS_MS = tuple(SPANS.values())
_WITHIN = {"3 minutes": 3 * MINUTE_MS, "an hour": HOUR_MS, "a day": DAY_MS, "a week": 7 * DAY_MS}
_AGES_MS = tuple(_WITHIN.values())
AGES = [*(f"under {it} old" for it in _WITHIN), "over a week old"]


@subroutine
def age_number(age_ms: float) -> int:
    """Its place among `AGES`."""
    number = 0
    for most_ms in _AGES_MS:
        number += age_ms > most_ms
    return number


@subroutine
def distance(time_ms: float, event_ms: float) -> float:
    return signed_log((time_ms - event_ms) / 1000)
