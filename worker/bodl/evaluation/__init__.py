"""Test-then-train without Kafka, on the partition task that the worker drives."""

from bodl.evaluation.outcome import Evaluation
from bodl.evaluation.runner import evaluate

__all__ = ["Evaluation", "evaluate"]
