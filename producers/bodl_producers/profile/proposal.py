"""From samples of the events and of other inputs to an app: what is scored, and each one's role."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bodl_producers.errors import listed, quoted
from bodl_producers.profile.event_types import choose_types, find_types, last_column
from bodl_producers.profile.input_sample import InputSample, id_of
from bodl_producers.profile.label_times import outlasting_s
from bodl_producers.profile.labels import is_negative, other_class
from bodl_producers.profile.links import Link
from bodl_producers.profile.names import Hint, hint_of
from bodl_producers.profile.side_classes import are_alike, class_meant_by, own_label_field
from bodl_producers.profile.sides import Side

_POSITIVE = "1"  # The class of records that hold none.
_FEWEST_DELAYS = 5


class Given(NamedTuple):
    """What the user has said already."""

    id_field: str | None = None
    label_field: str | None = None
    time_field: str | None = None
    where: tuple[str, ...] = ()
    label_id_field: str | None = None
    label_value: str | None = None
    labels: Mapping[str, Mapping[str, Any]] = {}  # Inputs that hold labels, with their known keys.


@dataclass
class Proposal:
    sides: list[Side] = field(default_factory=list)
    where: tuple[str, ...] = ()  # These three are set only if the user has not.
    id_field: str | None = None
    label_field: str | None = None  # The events' own.
    timeout_label: str | None = None
    timeout_s: int | None = None
    warnings: list[tuple[str, str]] = field(default_factory=list)  # A code and a sentence.
    not_found: list[str] = field(default_factory=list)  # No command would be right without these.

    def warn(self, code: str, sentence: str) -> None:
        self.warnings.append((code, sentence))

    def in_role(self, role: str) -> list[Side]:
        return [it for it in self.sides if it.role == role]

    @property
    def entities(self) -> list[str]:
        """The events' paths that other inputs show to name something."""
        joins = (link for side in self.sides if side.role for link in side.joined)
        return [it.event_path for it in joins if not it.names_one_event and len(it.theirs) > 100]


def propose(events: InputSample, others: Sequence[InputSample], given: Given) -> Proposal:
    proposal = Proposal()
    own_label = events.spelling(given.label_field) if given.label_field else own_label_field(events)
    if given.where:
        events = events.selected(given.where)
        left_out: list[Side] = []
    else:
        events, left_out = _without_other_types(proposal, events, others, own_label, given)
    proposal.sides = [
        Side(it, events, given.time_field, given.labels.get(it.name)) for it in others
    ]
    if given.labels and not given.label_field:
        own_label = "label"  # Beside a labels topic, `target` may well be a feature.
    own_label = events.spelling(own_label)
    proposal.label_field = None if given.label_field else own_label
    _choose_labels(proposal, left_out, given, has_own=bool(own_label))
    for side in proposal.sides:
        if not (side.role or side.is_told or side.why_unused):
            side.join_as_table_or_context()
        if side.why_unused and side.is_told:
            proposal.not_found.append(side.why_unused)
        elif side.why_unused:
            proposal.warn("input-unused", side.why_unused)
        for code, sentence in side.doubts.items():
            proposal.warn(code, sentence)
    if labels := proposal.in_role("labels"):
        _settle_ids(proposal, labels, events, given)
        _settle_timeout(proposal, labels)
    elif others and not (own_label or proposal.not_found):
        proposal.not_found.append(
            "No input seems to hold labels, and the events have none of their own. Name the "
            "events' label with --label-field, or the input that holds them with --labels."
        )
    return proposal


def _without_other_types(
    proposal: Proposal,
    events: InputSample,
    others: Sequence[InputSample],
    own_label: str | None,
    given: Given,
) -> tuple[InputSample, list[Side]]:
    """With the types that are left out, as they may be labels."""
    if not (types := find_types(events)):
        return events, []

    def links_to(own: InputSample) -> list[Link]:
        rivals = others or [it for it in types.samples.values() if it is not own]
        sides = (Side(it, own, given.time_field, given.labels.get(it.name)) for it in rivals[:8])
        return [it.label_link for it in sides if it.label_link and it.label_link.names_one_event]

    kept = choose_types(types, own_label or (None if others else last_column(types)), links_to)
    rest = {name: it for name, it in types.samples.items() if name not in kept}
    if not rest:
        return events, []
    counts = ", ".join(f"{len(it):,} {quoted(name)}" for name, it in list(rest.items())[:8])
    proposal.where = tuple(f"{types.path}={it}" for it in kept)
    proposal.warn(
        "mixed-types",
        f"The records are of several types. Only those whose {quoted(types.path)} is "
        f"{listed(kept)} are taken for events, and not {counts}. --where names others.",
    )
    rows = events.rows_by_id(types.path)
    events = events.taken(sorted(row for name in kept for row in rows[name]))
    sides = [
        Side(it, events, given.time_field, None, {types.path: name}) for name, it in rest.items()
    ]
    return events, sides


def _choose_labels(proposal: Proposal, types: list[Side], given: Given, has_own: bool) -> None:
    """An app answers one question, so further inputs of labels must speak of the same classes."""
    linked = [it for it in proposal.sides if it.label_link]
    if not (linked or given.labels or has_own or given.label_id_field):
        linked = [it for it in types if it.label_link and it.tells_of_outcomes]
    for side in linked:
        side.find_label_field(given.label_field)
    able = [it for it in linked if it.can_label and (it.is_told or it.label_field or not has_own)]
    able.sort(key=lambda it: it.rank_as_labels, reverse=True)
    chosen = [it for it in able if it.is_told] or able[:1]
    for side in able:
        if side not in chosen and any(_ask_the_same(side, it) for it in chosen):
            chosen.append(side)
    with_classes = [it for it in chosen if it.label_field is not None]
    for side in chosen:
        meant = (
            class_meant_by(side.title, it.label_field or "", it.classes) for it in with_classes
        )
        side.join_as_labels(given.label_value or next(filter(None, meant), _POSITIVE))
        if side not in proposal.sides:
            proposal.sides.append(side)
    for side in able:
        if side not in chosen and side.label_link and side.label_link.names_one_event:
            side.why_unused = (
                f"{side.title} names events too, but nothing says that it answers the same "
                f"question as {chosen[0].title}, so it is left out. If it does, give it as "
                "[[labels]], with its class as the value."
            )


def _ask_the_same(one: Side, other: Side) -> bool:
    if one.label_field is not None and other.label_field is not None:
        return are_alike(one.classes, other.classes)
    if other.label_field is not None:
        one, other = other, one
    if one.label_field is not None:
        return class_meant_by(other.title, one.label_field, one.classes) is not None
    return all(class_meant_by(it.title, "", Counter(["fraud"])) for it in (one, other))


def _settle_ids(proposal: Proposal, labels: list[Side], events: InputSample, given: Given) -> None:
    """Labels that name an event by some other field than its id are joined as by an entity."""
    named = [it.joined[0].event_path for it in labels if it.names_events]
    unique = [it for it in events.ids if events.is_unique(it) and hint_of(it) is Hint.ID]
    id_field = given.id_field or next(iter(named), None) or events.spelling("id")
    id_field = id_field or next(iter(unique), None)
    proposal.id_field = None if given.id_field else id_field
    for side in labels:
        side.names_events &= side.joined[0].event_path in (id_field, events.spelling(id_field))
        ids = side.sample.values(side.joined[0].own_path) if side.names_events else ()
        side.event_ids = [id_of(it) or "" for it in ids] or [""] * len(side.sample)


def _settle_timeout(proposal: Proposal, labels: list[Side]) -> None:
    links = [it.joined[0] for it in labels]
    reported = {it.value for it in labels if it.value}
    classes = sum((it.classes for it in labels), Counter[str]())
    if len(classes) == 1 and sum(it.coverage for it in links) < 0.5:
        reported |= {it for it in classes if not is_negative(it)}
    if reported:
        silent = [name for name, _ in classes.most_common() if name not in reported]
        silent.sort(key=lambda it: not is_negative(it))
        proposal.timeout_label = silent[0] if silent else other_class(min(reported))
    timed = [it for it in links if len(it.delays_ms) >= _FEWEST_DELAYS and it.delays_ms[-1]]
    if not timed:
        return
    # The last of a hundred may be a stray, and is still learned if it comes within the grace.
    delays_ms = {link: link.delays_ms[len(link.delays_ms) * 99 // 100] for link in timed}
    link = max(delays_ms, key=delays_ms.__getitem__)
    is_cut_short = link.delays_ms[-1] > 0.8 * link.longest_visible_ms
    proposal.timeout_s = outlasting_s(delays_ms[link] * (2 if is_cut_short else 1))
    if not link.names_one_event:
        proposal.warn(
            "label-timeout-unknown",
            f"A label goes to every event of its {quoted(link.event_path)} within "
            f"--label-timeout-s {proposal.timeout_s}, which reaches back to the latest one. Set it "
            "to the window that you want to predict.",
        )
    elif is_cut_short:
        proposal.warn(
            "label-timeout-unknown",
            "The samples end before the latest labels may come, so --label-timeout-s "
            f"{proposal.timeout_s} is twice the delay that they show. Set it to your longest.",
        )
