"""One input beside the events: what role its links allow, and the keys of its table in the TOML."""

import glob
import re
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from bodl_producers.errors import listed, quoted
from bodl_producers.profile import side_classes
from bodl_producers.profile.guess import GuessedKind
from bodl_producers.profile.input_sample import InputSample
from bodl_producers.profile.links import Clock, Link, find_links, likeliest_unmatched, look_alike
from bodl_producers.profile.names import Hint, hint_of
from bodl_schemas.layout import KEY_AS_ID, is_beside_value

_MOST_JOINED, _FEWEST_ENTITIES, _FEWEST_RECORDS = 3, 20, 5
_NEARLY_ALL = 0.9
_OF_A_CHANGE = re.compile("updat|modif|chang|valid.?from|as.?of", re.IGNORECASE)
_UNIQUE_KINDS = (GuessedKind.ROW_ID, GuessedKind.TEXT, GuessedKind.UNREPEATED)


class Side:
    def __init__(
        self,
        sample: InputSample,
        events: InputSample,
        event_time_field: str | None,
        told: Mapping[str, Any] | None,
        where: Mapping[str, str] | None = None,
    ) -> None:
        """`told` are the keys that the user gave, if they said that it holds labels."""
        self.is_told, self._told, self.where = told is not None, told or {}, where
        if conditions := self._told.get("where"):
            sample = sample.selected(conditions)
        self.sample, self._events = sample, events
        self.title = next(iter(where.values())) if where else sample.name
        self.time_field = sample.spelling(self._told.get("time-field")) or sample.last_clock
        self._event_time_field = events.spelling(event_time_field) or events.first_clock
        self.role: str | None = None
        self.joined: list[Link] = []
        self.why_unused: str | None = None
        self.doubts: dict[str, str] = {}
        self.label_field: str | None = None  # The rest is for labels.
        self.value: str | None = None
        self.labels: list[str | None] = []  # These two have an entry for each record.
        self.event_ids: list[str] = []
        self.names_events = False  # By their id, so that it needs no join.

    @cached_property
    def _clocks(self) -> tuple[Clock, Clock] | None:
        """Its own and the events'. Fields come first, as old data may have been loaded in bulk."""
        samples, paths = (self.sample, self._events), (self.time_field, self._event_time_field)
        fields = [path and it.times_ms(path) for it, path in zip(samples, paths, strict=True)]
        stamps = [it.timestamps_ms for it in samples]
        for own, theirs in (fields, stamps, (fields[0] or stamps[0], fields[1] or stamps[1])):
            if isinstance(own, list) and isinstance(theirs, list):
                return own, theirs
        return None

    @cached_property
    def _links(self) -> list[Link]:
        return find_links(self.sample, self._events, self._clocks)

    @cached_property
    def label_link(self) -> Link | None:
        """How its records would find the events that they label."""
        if self.sample.is_compacted:
            if self.is_told:
                self.why_unused = (
                    f"{self.title} is compacted, so a worker could not read its labels again after "
                    "a crash. Set cleanup.policy=delete on it."
                )
            return None
        if self.is_told:
            link = self._told_link()
        else:
            later = (
                it for it in self._links if (it.following or 0) >= _NEARLY_ALL or not self._clocks
            )
            able = [it for it in later if it.names_one_event or self._is_an_entitys_outcome(it)]
            link = max(able, key=lambda it: it.names_one_event, default=None)
        is_settled = link and (link.names_one_event or self._told.keys() & {"join", "id-field"})
        if not is_settled and (self.is_told or self.tells_of_outcomes):
            # A customer recurs, so that link shows in samples that have no event in common.
            link = self._missed_link(2 if link else 1) or link
        if link and self.sample.records and not link.common:
            self.doubts["join-unconfirmed"] = (
                f"No sampled record of {self.title} names a sampled event, which happens on a busy "
                f"topic. Check that these ids are alike: {_examples(link)}. Set --label-timeout-s "
                "to the labels' longest delay."
            )
        if self.is_told and not link:
            self.why_unused = self._about_no_link()
        return link

    @property
    def _may_have_missed(self) -> bool:
        is_whole = self.sample.is_whole and self._events.is_whole
        return len(self.sample) < _FEWEST_RECORDS or not is_whole

    def _missed_link(self, least_likeness: int) -> Link | None:
        """By the names and the look of the ids, where the samples may have missed each other."""
        guess = likeliest_unmatched(self.sample, self._events) if self._may_have_missed else None
        if not guess or guess.common or not guess.names_one_event:
            return None
        return guess if guess.likeness >= least_likeness and look_alike(guess) else None

    def _is_an_entitys_outcome(self, link: Link) -> bool:
        """Few entities reach an outcome, and those seldom do so twice."""
        is_rare = len(link.own) >= 0.7 * len(self.sample) and link.coverage < 0.8
        # A part of a large table has few of the events' entities too.
        return is_rare and (
            self.tells_of_outcomes or (self.sample.is_whole and bool(link.following))
        )

    def _told_link(self) -> Link | None:
        sample, events, told = self.sample, self._events, self._told
        own, theirs = next(iter(told.get("join", ())), (told.get("id-field"), None))
        own, theirs = sample.spelling(own) or own, events.spelling(theirs)
        event_id = events.spelling(told.get("event-id-field"))
        links = self._links
        if own:
            every = (Link(sample, own, events, it, self._clocks) for it in events.ids)
            links = sorted((it for it in every if it.common), key=lambda it: it.rank, reverse=True)
        links = [it for it in links if theirs in (None, it.event_path)]
        if links:
            return max(links, key=lambda it: (it.event_path == event_id, it.names_one_event))
        event_id = theirs or event_id or events.spelling("id")
        is_open = (
            not sample.why_unread
            and self._may_have_missed
            and (own in sample.filled or not sample.records)
        )
        return (
            Link(sample, own or event_id, events, event_id, None) if event_id and is_open else None
        )

    def _about_no_link(self) -> str:
        guess = likeliest_unmatched(self.sample, self._events)
        if not self.sample.records:
            cause = self.sample.why_unread or "It is empty."
            return f"No record of {self.title} shows how it joins the events. {cause}"
        shown = f" The likeliest are {_examples(guess)}." if guess else ""
        found = "more than serial numbers do by chance" if guess and guess.common else "at all"
        remedy = "with --id-field and --label-id-field" if self.is_told else "in the TOML file"
        return (
            f"No field of {self.title} matches the sampled events {found}.{shown} If they do "
            f"join, name the fields {remedy}, or raise --limit."
        )

    @property
    def tells_of_outcomes(self) -> bool:
        return side_classes.tells_of_outcomes(self.title)

    @property
    def classes(self) -> Counter[str]:
        return Counter(filter(None, self.labels))

    def find_label_field(self, named: str | None) -> None:
        """`named` is the app's --label-field."""
        link, sample = self.label_link, self.sample
        assert link
        self.value = self._told.get("value")
        if self.value is None:
            told = self._told.get("label-field")
            taken = {it.own_path for it in (link, *self._links)} | set(self.where or ())
            is_for_most = link.names_one_event and link.coverage > 0.5
            self.label_field = sample.spelling(told or named) or told
            if self.label_field is None:
                found = side_classes.label_field_of(sample, taken, is_for_most)
                self.label_field = found if sample.records else "label"
        if self.label_field is not None:
            self.labels = side_classes.classes_in(sample, self.label_field)
        if self.is_told and not self.can_label:
            self.why_unused = (
                f"Nothing in {self.title} tells one class from another. Name one of "
                f"{listed(sample.filled)} with --label-field."
            )

    @property
    def can_label(self) -> bool:
        """If every event has a record, only a field could tell them apart."""
        link = self.label_link
        if link is None or self.value:
            return link is not None
        if self.label_field is not None:
            return any(self.labels) or not self.sample.records
        return link.coverage < _NEARLY_ALL or len(link.common) < _FEWEST_ENTITIES

    @property
    def rank_as_labels(self) -> tuple[Any, ...]:
        assert self.label_link
        is_fraud = side_classes.class_meant_by(self.title, "", Counter(["fraud"])) is not None
        evidence = is_fraud, self.tells_of_outcomes, self.label_field is not None
        return self.label_link.names_one_event, *evidence, self.label_link.matched_records

    def join_as_labels(self, value: str) -> None:
        """`value` is what its records mean, if they hold no class."""
        assert self.label_link
        self.role, self.joined = "labels", [self.label_link]
        if self.sample.why_unread:
            self.doubts["dead-letters"] = (
                f"Some records of {self.title} would be dead letters. {self.sample.why_unread}"
            )
        is_by_id = self.label_link.names_one_event or not self.label_link.common
        self.names_events = is_by_id and not self._told.get("join")
        if self.label_field is None:
            self.value = self.value or value
            self.labels = [self.value] * len(self.sample)
        if self._told.keys().isdisjoint(("value", "label-field")) and (note := self._about_class()):
            self.doubts["label-meaning"] = note

    def _about_class(self) -> str | None:
        if self.label_field in ("", "label"):
            return None
        if self.label_field:
            meaning = f"The model is to predict {quoted(self.label_field)} of {self.title}."
        else:
            meaning = (
                f"Every record of {self.title} is taken for the label {quoted(self.value or '')}."
            )
        taken = {self.label_field or "", *(it.own_path for it in self._links), *(self.where or ())}
        few = side_classes.few_valued(self.sample, taken)
        return meaning + f" If the class is in {listed(few)}, give --label-field." * bool(few)

    def join_as_table_or_context(self) -> None:
        links = sorted(self._links, key=lambda it: -it.matched_records)
        keys = [it for it in links if self._could_key_a_table(it)]
        entities = [it for it in links if len(it.own) >= _FEWEST_ENTITIES]
        if keys:
            self.role, self.joined = "tables", [max(keys, key=lambda it: len(it.own))]
            if not _OF_A_CHANGE.search(self.time_field or ""):
                self.time_field = None  # Such as a date of signing up, which is a feature.
        elif self.label_link and self.label_link.names_one_event:
            self.why_unused = (
                f"{self.title} names events only after they are scored, and does not seem to "
                "hold their labels, so it is left out."
            )
        elif entities and self._clocks and not self.sample.is_compacted:
            self.role = "context"
            for link in entities:
                if len(self.joined) < _MOST_JOINED and not any(map(link.repeats, self.joined)):
                    self.joined.append(link)
        elif entities and not self._clocks:
            self.why_unused = (
                f"{self.title} names the events' {quoted(entities[0].event_path)}, but without a "
                "time on both sides nothing says which came first, so it is left out."
            )
        else:
            self.why_unused = self._about_no_link()

    def _could_key_a_table(self, link: Link) -> bool:
        sample, rows = self.sample, len(self.sample)
        if sample.is_compacted or sample.has_tombstones:
            keys = sample.rows_by_id(KEY_AS_ID)
            return link.own == keys or len(link.own) >= 0.98 * len(keys)
        if len(link.own) >= 0.98 * rows:
            is_later = (link.following or 0) >= _NEARLY_ALL
            return not is_later or (not link.names_one_event and link.coverage >= 0.8)
        # A log of changes has no id but its key's, and begins before its entities' events.
        has_own_ids = any(sample.is_unique(it) for it in sample.ids)
        is_log = bool(_OF_A_CHANGE.search(self.time_field or "")) and link.coverage >= 0.8
        return is_log and not has_own_ids

    def keys(self) -> dict[str, Any]:
        """Its table in the TOML file, without the topic or the file."""
        keys: dict[str, Any] = {"where": self.where}
        if self.names_events:
            keys["id-field"] = self.joined[0].own_path
        else:
            keys["join"] = {it.own_path: it.event_path for it in self.joined}
        keys |= {
            "time-field": self.time_field,
            "label-field": self.label_field,
            "value": self.value,
        }
        if self.role != "labels":
            keys["label-field"] = None
            taken = {self.time_field, *(it.own_path for it in self.joined)}
            for path in self.sample.findings:
                if path and path not in taken and not is_beside_value(path):
                    keys.setdefault(self._key_for(path), []).append(glob.escape(path))
        return {key: it for key, it in keys.items() if key and it}

    def _key_for(self, path: str) -> str:
        finding, is_context = self.sample.findings[path], self.role == "context"
        kind, is_named_id = finding.kind, hint_of(path) in (Hint.ID, Hint.ENTITY)
        if kind in _UNIQUE_KINDS or (is_context and self.sample.is_time(path)):
            return "ignore"
        if kind is GuessedKind.ENTITY or (kind is GuessedKind.CODE and is_named_id):
            return "ignore" if is_context else "" if finding.is_text else "categorical"
        if kind is GuessedKind.CODE:
            return "ignore" if is_context else "categorical"
        return "numeric" if kind is GuessedKind.NUMBER and finding.is_text else ""

    def meets_its_events(self, models: int) -> bool:
        """Whether each label is in a partition of the model that has its event."""
        link, own, theirs = self.joined[0], self.sample.records, self._events.records
        pairs = ((own[link.own[it][0]], theirs[link.theirs[it][0]]) for it in link.common)
        return all((a.partition - b.partition) % models == 0 for a, b in pairs)


def _examples(link: Link) -> str:
    own, theirs = (quoted(next(iter(it), "")) for it in (link.own, link.theirs))
    own_path, event_path = quoted(link.own_path), quoted(link.event_path)
    return f"{own} in its {own_path}, and {theirs} in the events' {event_path}"
