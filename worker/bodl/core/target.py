"""What is learned: a class or a number. Whatever differs between the two is asked of a `Target`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from bodl.core.decide.batch import BatchDecisions
from bodl.core.decide.estimates import EstimateReasons
from bodl.core.join.label_texts import LabelTexts, NumberTexts
from bodl.core.quality.errors import ErrorScoreboard
from bodl.core.quality.scoreboard import Scoreboard
from bodl.core.reasons import Explainer
from bodl.core.reasons.numbers import NumberExplainer
from bodl.core.settings import StreamSettings
from bodl.errors import SettingsError
from bodl.learner.learner import Learner
from bodl.learner.numbers.estimates import FIELDS, LARGEST_LABEL, named
from bodl.learner.numbers.regressor import Regressor
from bodl.learner.settings import ModelSettings
from bodl.learner.steps import NONE
from bodl.read.habits import Habits
from bodl.read.inputs import Inputs, Rejection, RejectionCause
from bodl.read.settings import Limits
from bodl.sections import Section
from bodl_schemas import ESTIMATE, ESTIMATE_EXPLANATION, EXPLANATION, PREDICTION, canonical_class


class Target:
    """A class."""

    learner: type[Learner] = Learner
    label_texts: type[LabelTexts] = LabelTexts
    decisions: type[BatchDecisions] = BatchDecisions
    explainer: type[Explainer] = Explainer
    scoreboard: type[Scoreboard] = Scoreboard
    answer_contract, explanation_contract = PREDICTION, EXPLANATION

    def check(self, stream: StreamSettings) -> None:
        """Refuse the options that make no sense for it."""

    def with_labels(self, inputs: Inputs, habits: Habits, unknown: str | None) -> Inputs:
        """With each label in its one spelling. A record whose label cannot be one is rejected."""
        return habits.with_classes(inputs)

    def answer(self, predicted: int, known: list[float], columns: Sequence[str]) -> dict[str, Any]:
        """An output record's own fields, from a step's results."""
        return {
            "prediction": None if predicted == NONE else columns[predicted],
            "probabilities": dict(zip(columns, known, strict=False)),
        }

    def explained(self, answer: dict[str, Any]) -> dict[str, Any]:
        """What an explanation repeats of that."""
        name = answer["prediction"]
        return {"prediction": name, "probability": answer["probabilities"][name]}

    def label(self, text: str | None) -> Any:
        """As an output record has it."""
        return text


class _Number(Target):
    learner, label_texts = Regressor, NumberTexts
    decisions, explainer, scoreboard = EstimateReasons, NumberExplainer, ErrorScoreboard
    answer_contract, explanation_contract = ESTIMATE, ESTIMATE_EXPLANATION

    def check(self, stream: StreamSettings) -> None:
        of_classes = {
            "--flag-rate": stream.answers.flag_rates,
            "--max-classes": stream.limits.max_classes != Limits.max_classes,
        }
        for option in filter(of_classes.__getitem__, of_classes):
            raise SettingsError(f"{option} is about classes, and --regression has none. Drop one.")
        labels = {"--timeout-label": stream.join.timeout_label}
        labels |= {"--label-value": stream.fields.label_value}
        labels |= {f"The value of {it.title}": it.value for it in stream.side_inputs}
        for option, label in labels.items():
            if label is not None and number_in(label) is None:
                raise SettingsError(
                    f"{option} is {label!r:.60}, but with --regression a label is a number. "
                    "Give one, such as 0."
                )

    def with_labels(self, inputs: Inputs, habits: Habits, unknown: str | None) -> Inputs:
        spelled: dict[str | None, str | None] = {None: None, unknown: unknown}
        for label in {*inputs.labels} - spelled.keys():
            if (number := number_in(str(label))) is not None:
                spelled[label] = canonical_class(number)
        refused = {
            at: Rejection(RejectionCause.BAD_LABEL, about_no_number(label))
            for at, label in enumerate(inputs.labels)
            if label not in spelled
        }
        inputs = inputs._replace(labels=list(map(spelled.get, inputs.labels)))
        if not refused:
            return inputs
        has_features = [it and at not in refused for at, it in enumerate(inputs.has_features)]
        return inputs._replace(has_features=has_features, rejected=inputs.rejected | refused)

    def answer(self, predicted: int, known: list[float], columns: Sequence[str]) -> dict[str, Any]:
        if predicted == NONE:
            return dict.fromkeys(FIELDS)
        return named([it + rest for it, rest in zip(known, known[len(FIELDS) :], strict=False)])

    def explained(self, answer: dict[str, Any]) -> dict[str, Any]:
        return {"value": answer["value"]}

    def label(self, text: str | None) -> Any:
        return None if text is None else number_in(text)


CLASS, NUMBER = Target(), _Number()


def target_of(settings: ModelSettings) -> Target:
    return NUMBER if settings.regression else CLASS


def stored_learner(sections: Mapping[str, Section], **options: Any) -> Learner:
    is_number = "learner" in sections and sections["learner"].facts["settings"]["regression"]
    return (NUMBER if is_number else CLASS).learner.from_state(sections, **options)


def number_in(text: str) -> float | None:
    """The number that a label spells, if a model can learn it."""
    try:
        number = float(text) if text.isascii() and "_" not in text else math.nan
    except ValueError:
        return None
    return number if abs(number) <= LARGEST_LABEL else None


def about_no_number(label: object) -> str:
    return (
        f"The label {label!r:.100} is not a number between -1e30 and 1e30, as --regression needs. "
        "Check --label-field. If it says that the outcome is unknown, name it with --unknown-label."
    )
