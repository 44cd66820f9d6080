"""What a voter is: a model beside the networks, whose class probabilities the mixer weighs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from bodl.learner.presets import Recipe
from bodl.native.arrays import Doubles, Floats, Int64s, Keys, Structs
from bodl.native.jit import inlined

State = TypeVar("State")


class Example(NamedTuple):
    """One record, as voters see it."""

    keys: Keys  # Its raw features in any order, whether or not the vocabulary has them.
    values: Doubles  # Unscaled. NaN and infinity stand for null.
    inputs: Structs  # What the networks take: (index, value), scaled and in order.
    columns: Structs  # The vocabulary's, by input index.
    classes: int  # Known so far. In an update, the label is among them.
    step: int  # Labels learned before it.
    weight: float = 1.0  # In an update, how much it counts. The usual record has 1.


class Vote(NamedTuple):
    """One probability for each class, and how the mixer treats it."""

    name: str
    first_weight: float = 0.2
    floor: float = 1e-3  # Added before the log, so that no vote rules a class out. Below 1.
    # The other votes' first weights are scaled to sum to 1. Evidence is added to their mean.
    is_evidence: bool = False
    weight_in_runs: float = 0.0  # Its first weight where the label seldom changes, if no evidence.


@inlined
def _never(_: object) -> bool:
    return False


@dataclass(frozen=True, kw_only=True)
class Voter(Generic[State]):
    """Its state is a named tuple of arrays. `vote`, `update` and `is_full` are kernels."""

    name: str  # In snapshots.
    votes: tuple[Vote, ...]
    wanted: Callable[[Recipe], bool]  # By a new model. A stored one keeps the voters that it has.
    new: Callable[[bool], State]  # Given False, the model lacks it: the same types, left empty.
    stored: tuple[str, ...]  # The arrays that a snapshot keeps, at whatever length they have.
    # Writes vote v for class c to `out[c * LANES + v]`, and changes no stored array.
    vote: Callable[[State, Example, Floats], None]
    update: Callable[[State, Example, int], None]  # Learns a label.
    # The state with capacity for just so many classes and inputs. No result may depend on it.
    resized: Callable[[State, int, int], State] = lambda state, classes, input_size: state
    # For arrays that fill as it learns: while the next update might not fit, `grown` is called.
    is_full: Callable[[State], bool] = _never
    grown: Callable[[State], State] = lambda state: state
    # Called with the step at which a new concept began, and the present step.
    forget_before: Callable[[State, int, int], None] = lambda state, onset, step: None
    # If it keeps records: called with the steps of those that must go, and the present step.
    erase: Callable[[State, Int64s, int], None] = lambda state, erased, step: None
