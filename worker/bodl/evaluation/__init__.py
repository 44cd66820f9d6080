"""Test-then-train without Kafka, on the partition task that the worker drives."""

from bodl.core.settings import AnswerSettings, JoinSettings, StreamSettings
from bodl.evaluation.outcome import Evaluation
from bodl.evaluation.runner import evaluate
from bodl.learner.settings import ModelSettings
from bodl.read.settings import FieldKinds

__all__ = [
    "AnswerSettings",
    "Evaluation",
    "FieldKinds",
    "JoinSettings",
    "ModelSettings",
    "StreamSettings",
    "evaluate",
]
