"""Everything that `bodl inspect` says, as the object that `--json` prints."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from bodl.core.quality.diagnostics import about_fields_left_out, about_unseen_fields
from bodl.core.settings import JoinSettings
from bodl.inspection.advice import Advice, given_option
from bodl.inspection.observation import Observation
from bodl_producers.errors import listed
from bodl_producers.profile import labels
from bodl_producers.profile.findings import Finding, examine, warnings_of
from bodl_producers.profile.guess import GuessedKind
from bodl_producers.profile.keys import about_split_entities, follows_key
from bodl_producers.profile.label_times import stand_in_delay, times_in
from bodl_producers.profile.proposal import Proposal
from bodl_producers.profile.sample import Value
from bodl_producers.profile.sides import Side
from bodl_schemas.fields import INSIDE, matches

if TYPE_CHECKING:
    from bodl.kafka.client.sampler import TopicSample

# What a record is taken to cost a core: generous, to leave room for peaks and for catching up.
_RECORD_S, _FIELD_S = 100e-6, 1e-6
_EXAMPLES = 3
_MOST_CLASSES_SHOWN = 100
_READ_AS = {
    "--time-field": "time",
    "--entity": "entity",
    "--categorical": "category",
    "--text": "text",
    "--numeric": "number",
}


class Report:
    """`options` are those to add to the user's own, such as `numeric` and `label_time_field`."""

    def __init__(
        self,
        observation: Observation,
        numeric: Sequence[str],
        label_time_field: str | None = None,
        proposal: Proposal | None = None,
    ) -> None:
        self._proposal = proposal = proposal or Proposal()
        self._observation, self._numeric = observation, numeric
        self._label_time_field = label_time_field
        findings, label_times = [], {}
        for it in examine(observation.sample):
            if label_time_field and matches([label_time_field], it.name, INSIDE + it.name):
                label_times = times_in(it.column)  # It is never a feature.
            else:
                findings.append(it)
        self._advice = Advice(findings, observation, numeric, label_times, proposal.entities)
        self._findings = [
            it._replace(kind=GuessedKind.ENTITY)
            if self._advice.by_field.get(it.name) == "--entity"
            else it
            for it in findings
        ]
        self._topic: dict[str, Any] | None = None
        self.options = self._advice.options()
        settled = (*observation.kinds.paths, *numeric)
        self.warnings: dict[str, str | None] = {
            **self._about_records(),
            **self._about_labels(),
            **warnings_of(self._findings, settled),
            "time-after-event": self._about_later_times(),
        }
        self._silent_class = proposal.timeout_label or self._class_never_labelled()
        if proposal.timeout_label:
            self.warnings.pop("one-class", None)

    def add_label_timing(
        self, delay: str | None, timeout_s: float | None, timeout_label: str | None
    ) -> None:
        """Say when a file's labels come, before all else. The arguments are the user's options."""
        if self._label_time_field:
            return
        observation, advice = self._observation, self._advice
        if found := next(iter(advice.later_times), None):
            advice.by_field[found.name] = "--label-time-field" if delay is None else "--ignore"
            self.options = advice.options()
        if delay is not None:
            return
        if found:
            self._silent_class = found.silent_class or self._silent_class
            # Later labels may take longer than the sample's. Waiting costs nothing, unless the
            # wait's end is itself a label.
            is_exact = timeout_label is not None or self._silent_class is not None
            needed_s: float = found.timeout_s * (1 if is_exact else 2)
        elif observation.has_labels_in_events and (
            observation.kinds.entities or "--entity" in self.options
        ):
            delay, delay_s = stand_in_delay(observation.sample, advice.clock())
            self.options += "--label-delay", delay
            self.warnings["label-delay-unknown"] = (
                "With --entity the score depends on how late labels arrive, and the source does "
                f"not say. Replace the command's --label-delay {delay} with the delay that you "
                "have in production."
            )
            needed_s = 2 * delay_s
        else:
            return
        # With a timeout label, the networks learn nothing until the first window has closed.
        is_awaited = timeout_label is not None or self._silent_class is not None
        if timeout_s is None and (is_awaited or needed_s > JoinSettings.label_timeout_s):
            self.options += "--label-timeout-s", f"{needed_s:.12g}"

    def _about_later_times(self) -> str | None:
        later = listed(it.name for it in self._advice.later_times if not it.is_marked)
        if not later:
            return None
        return (
            f"The time in {later} lies after the event's, so it may give the label away, and the "
            "command keeps it from the model. If it is known when the event happens, as a due "
            "date is, name it with --numeric."
        )

    @property
    def label_misfit(self) -> labels.Misfit | None:
        classes = self._observation.sample.classes
        is_told = self.warnings.get("label-not-a-class")
        return labels.misfit_of(classes, classes.total()) if is_told else None

    def _class_never_labelled(self) -> str | None:
        sample = self._observation.sample
        is_sparse = self.warnings.get("one-class") and sample.labelled_rows < sample.rows / 2
        if is_sparse and not labels.is_negative(*sample.classes):
            return labels.other_class(*sample.classes)
        return None

    def add_timeout_label(self) -> None:
        """Suggest --timeout-label, if one class is never reported."""
        if self._silent_class is not None:
            self.options += "--timeout-label", self._silent_class

    def _load(self, *topics: "TopicSample | None") -> tuple[float, float]:
        """Records a second, and fields in each."""
        sample = self._observation.sample
        width = sum(len(it.values) for it in sample.columns.values()) / max(sample.rows, 1)
        return sum(it.records_per_s or 0 for it in topics if it), width

    def models_for(
        self, events: "TopicSample", labels: "TopicSample | None", models: int | None
    ) -> int:
        """`labels` is shared out among the models, and `models` is what the user gave."""
        partitions = events.partitions, labels.partitions if labels else None
        return models or fewest_models(*self._load(events, labels), *partitions)

    def add_topics(
        self, events: "TopicSample", labels: "TopicSample | None", models: int | None
    ) -> None:
        topics, label_partitions = (events, labels), labels.partitions if labels else None
        (rate, width), needed = self._load(*topics), self.models_for(events, labels, None)
        if any(self._advice.option_of(it.name) == "--entity" for it in self._findings):
            is_default = needed == 1
        else:
            is_default = needed == events.partitions >= (label_partitions or 1)
        if models is None and not is_default:
            self.options += "--models", str(needed)
        models = models or needed
        self._topic = {
            "partitions": events.partitions,
            "label_partitions": label_partitions,
            "records_per_s": None if events.records_per_s is None else round(rate, 3),
            "records_per_s_per_model": round(records_per_core(width)),
            "models": models,
        }
        self.warnings["entity-not-key"] = about_split_entities(self._split_entities(), models)
        if unread := sum(side.unread_partitions for side in topics if side):
            self.warnings["partition-silent"] = (
                f"{unread} partitions gave no record in time, so the sample leaves them out. "
                "Check their brokers."
            )

    def _split_entities(self) -> list[str]:
        split, keys = [], self._observation.keys
        for finding in self._findings:
            if self._advice.option_of(finding.name) == "--entity":
                column = finding.column
                entries = zip(column.rows, column.values, strict=True)
                if follows_key([(str(_plain(it)), keys[row]) for row, it in entries]) is False:
                    split.append(finding.name)
        return split

    def _about_records(self) -> dict[str, str | None]:
        observation, rows = self._observation, self._observation.sample.rows
        kinds, warnings = observation.kinds, {}
        if rejected := observation.rejections.total():
            warnings["dead-letters"] = (
                f"{rejected:,} of {observation.records:,} records would be dead letters. "
                f"The first: {observation.first_rejection}"
            )
        ids = [identifier for identifier in observation.ids if identifier]
        if len(set(ids)) < 0.9 * len(ids):
            warnings["ids-repeat"] = (
                f"{len(ids):,} events have only {len(set(ids)):,} different ids, so late labels "
                "would go to the wrong events. Name a field that is unique with --id-field."
            )
        names = [it.name for it in self._findings if it.kind is not GuessedKind.EMPTY]
        unseen = [
            path
            for path in kinds.paths
            if not any(
                matches([path], name, INSIDE + name) for name in (*names, *observation.beside)
            )
        ]
        return {
            **warnings,
            "field-not-found": about_unseen_fields(unseen, kinds.time_field, rows),
            "fields-left-out": about_fields_left_out(observation.left_out),
        }

    def _about_labels(self) -> dict[str, str | None]:
        sample = self._observation.sample
        classes, count = sample.classes, sample.classes.total()
        few = [it.name for it in self._findings if 2 <= len(set(it.column.values)) <= 20]
        others = f" Fields with few values: {listed(few)}." if few else ""
        if not classes:
            return {
                "no-labels": "The sample holds no label. Name the label's field with "
                f"--label-field, or the topic that labels come on with --labels-topic.{others}"
            }
        unfit = labels.about_label_values(classes, count)
        return {
            "label-not-a-class": unfit and unfit + others,
            "one-class": labels.about_one_class(classes, count, count / max(sample.rows, 1)),
        }

    def summary(self) -> dict[str, Any]:
        observation, sample = self._observation, self._observation.sample
        return {
            "records": observation.records,
            "events": sample.rows,
            "rejected": observation.rejections.total(),
            "topic": self._topic,
            "inputs": [_describe_input(it) for it in self._proposal.sides],
            "fields": [self._describe(finding) for finding in self._findings],
            "labels": {
                "count": sample.classes.total(),
                "labelled_events": sample.labelled_rows,
                "distinct": len(sample.classes),
                "classes": dict(sample.classes.most_common(_MOST_CLASSES_SHOWN)),
            },
            "warnings": [
                {"problem": code, "message": sentence}
                for code, sentence in self.warnings.items()
                if sentence
            ],
            "to_check": [{"problem": code, "message": it} for code, it in self._proposal.warnings],
        }

    def _describe(self, finding: Finding) -> dict[str, Any]:
        counts = Counter(finding.column.values)
        given = given_option(finding.name, self._observation.kinds, self._numeric)
        return {
            "name": finding.name,
            "examples": [_plain(value) for value, _ in counts.most_common(_EXAMPLES)],
            "missing": 1 - len(finding.column.values) / self._observation.sample.rows,
            "distinct": len(counts),
            "read_as": _READ_AS[given] if given else "category" if finding.is_text else "number",
            "looks_like": finding.kind.value,
            "gives_label_away": finding.leak is not None,
            "option": self._advice.by_field.get(finding.name),
        }


def _describe_input(side: Side) -> dict[str, Any]:
    return {
        "name": side.title,
        "records": len(side.sample),
        "role": side.role,
        "joins": [
            {"path": it.own_path, "event_path": it.event_path, "matches": it.matched_records}
            for it in side.joined
        ],
    }


def _plain(value: Value) -> Value:
    """A file's whole numbers are read as floats."""
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e20
    return int(value) if is_whole else value


def records_per_core(fields: float) -> float:
    """How many records a second one model is trusted with, for records of so many fields."""
    return 1 / (_RECORD_S + _FIELD_S * fields)


def fewest_models(records_per_s: float, fields: float, events: int, labels: int | None) -> int:
    """`events` and `labels` are partition counts, which the models must share out evenly."""
    for models in range(1, events):
        is_even = not events % models and not (labels or events) % models
        if is_even and records_per_s / models <= records_per_core(fields):
            return models
    return events
