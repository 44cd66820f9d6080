"""What the join asks of the later stages, for one batch."""

from collections.abc import Mapping
from typing import NamedTuple

from bodl.learner.steps import Steps
from bodl.native.arrays import Flags, Int64s
from bodl.native.byte_rows import ByteRows
from bodl.read.inputs import Rejection


class Recalled(NamedTuple):
    """Events of earlier batches that this one deals with."""

    slots: Int64s
    parts: Mapping[str, ByteRows]  # What the stages exported. A part that it lacks has empty rows.
    other_model: Flags  # The prediction was made by a model that has since been replaced.
    other_history: Flags  # Likewise the entity history that it entered.


class Plan(NamedTuple):
    """Slots count from 0 after each `store`, and each serves one event.

    `now_ms` and `first_answers` last only until the next plan.
    """

    steps: Steps  # The learner's.
    positions: Int64s  # Of the record behind each of those.
    scored: Flags  # Whether a step's label is the first to judge a prediction of this model.
    noted: Steps  # History's, which takes a label even if the learner must wait for it.
    rejected: dict[int, Rejection]
    recalled: Recalled | None
    now_ms: Int64s  # By position: the join's clock, as the record found it.
    new_answers: Int64s  # By step: the place in the log of answers for its own, or NONE.
    first_answers: Int64s  # By position: the place of the answer that a repeat gets, or NONE.
