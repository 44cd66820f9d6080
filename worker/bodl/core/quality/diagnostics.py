"""Noticing a stream that runs without errors and still teaches the model little."""

from collections.abc import Collection, Mapping

_ENOUGH_TO_JUDGE = 20  # Records, before a share of them is worth a warning.
_ENOUGH_EVENTS = 200  # Before a field that none of them has is worth one.
_LONG_RUN = 1000
_YEAR_MS = 365 * 86_400_000


def about_dead_letters(rejected: int, inputs: int, latest: str) -> str | None:
    if inputs < _ENOUGH_TO_JUDGE or 2 * rejected <= inputs:
        return None
    return f"{rejected} of the last {inputs} records were dead letters. The latest was {latest}"


def about_missing_labels(predictions: int, classes: int) -> str | None:
    if predictions < _LONG_RUN or classes:
        return None
    return (
        f"{predictions} events have come and no label has been learned, so every prediction is "
        "null. If labels are due, check --label-field, --id-field and --labels-topic."
    )


def about_class_spellings(classes: Collection[str]) -> str | None:
    first: dict[str, str] = {}
    for name in classes:
        if (other := first.setdefault(name.casefold(), name)) != name:
            return (
                f"The labels {other[:100]!r} and {name[:100]!r} count as two classes. If they are "
                "one, spell them alike. A file's True and False are the classes 'true' and 'false'."
            )
    return None


def about_wide_records(widest: int, max_inputs: int) -> str | None:
    if widest <= max_inputs:
        return None
    return (
        f"A record has {widest} features and the model holds {max_inputs}, so it ignores the rest. "
        "Start a new model with a higher --max-inputs, or choose features with --features."
    )


def about_fields_left_out(paths: Collection[str]) -> str | None:
    if not paths:
        return None
    listed = ", ".join(repr(path[:100]) for path in sorted(paths))
    return (
        "Records are laid out as bodl's own events are, so only what is in 'features' is learned "
        f"from, and not {listed}. Pass --features '*' to learn from every field, or --ignore "
        "those to confirm it."
    )


def about_unseen_fields(paths: Collection[str], time_field: str | None, events: int) -> str | None:
    if not paths or events < _ENOUGH_EVENTS:
        return None
    listed = ", ".join(repr(path[:100]) for path in sorted(paths))
    times = " A time must be ISO 8601, or a number since 1970." if time_field in paths else ""
    return (
        f"None of {events} events has a usable value in {listed}, so the model learns nothing from "
        f"it. Check the paths in --time-field, --entity, --categorical and --text.{times}"
    )


def about_small_times(
    field: str | None, unit: str | None, latest_ms: int, events: int
) -> str | None:
    if events < _ENOUGH_EVENTS or not (unit == "days" or 0 <= latest_ms < _YEAR_MS):
        return None
    if unit == "days":
        return f"The numbers in {field!r} are read as days since 1970. If not, send ISO 8601."
    return (
        f"Every time in {field!r} falls in 1970, as its numbers are read as seconds. If they count "
        "days or hours, the weekdays and timeouts are wrong: send ISO 8601, or seconds since 1970."
    )


def about_default_labels(dropped: int) -> str | None:
    if dropped < _ENOUGH_TO_JUDGE:
        return None
    return (
        f"{dropped:,} events have a label of false, 0 or an enum's first value, which proto3 also "
        "gives for a label that was not sent, so they count as unlabelled. Declare the field "
        "optional (in Connect, optional.for.nullables=true), or give that class to --timeout-label."
    )


def about_evicted_entities(evictions: int, max_entities: int) -> str | None:
    if evictions < max(max_entities // 10, 1):
        return None
    return (
        f"History holds {max_entities} entities, and {evictions} have been forgotten to make way "
        "for others. If those come back, start a new model with a higher --max-entities."
    )


class JoinWatch:
    """Judges the join by its latest labels, so that a long healthy past hides nothing."""

    def __init__(self) -> None:
        self._older = self._newer = (0, 0)  # The lost and the joined, at two earlier looks.

    def about_unmatched_labels(self, counters: Mapping[str, int], waiting: int) -> str | None:
        now = (
            waiting + counters["orphaned_labels"] + counters["expired_labels"],
            counters["joined_labels"],
        )
        if sum(now) - sum(self._newer) >= _LONG_RUN:
            self._older, self._newer = self._newer, now
        lost, joined = now[0] - self._older[0], now[1] - self._older[1]
        if lost < _ENOUGH_TO_JUDGE or 2 * lost <= joined:
            return None
        return (
            f"Of the latest labels, {lost} have found no event and {joined} have. Check that "
            "events and labels have the same ids, keys and partitioner (Java clients use murmur2, "
            "librdkafka CRC32), that --max-pending and --label-timeout-s cover the delay, and that "
            "--features names fields that the events have."
        )
