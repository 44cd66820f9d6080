"""The say that the trees and the other voters start with, and how soon labels can change it."""

from bodl.learner.state import ModelState, votes_by_lane
from bodl.learner.trees.delays import Arrival, arrival_of
from bodl.learner.trees.state import Trees
from bodl.learner.voters.mixer import new_mixer

_FIRST_VARIANCE, _LEAST_FREEDOM = 0.05, 0.02
FIRST_WEIGHT = (0.5, _FIRST_VARIANCE, _FIRST_VARIANCE, 1e-5, 100.0, 0.02, 1.0)  # As `blend.WEIGHT`.
# Where labels are uneven, a long memory does best. The classes' shares temper the networks.
_UNEVEN_WEIGHT = 0.85
_UNEVEN_VOTES = {"steady average": 0.45, "lead average": 0.35, "shares": 0.2}
_LABELS_PER_BURST = 0.7


def is_uneven(trees: Trees) -> bool:
    return bool(trees.blend.weight[0]["most_worth"] < 1)


def seems_uneven(trees: Trees) -> bool:
    """Each fit judges that. Before there are trees, the sample is asked."""
    if len(trees.forest.classes) or is_uneven(trees):
        return is_uneven(trees)
    rows = trees.sample.rows[: trees.sample.sizes[0]["rows"]]
    return arrival_of(rows, was_uneven=False, leaned=False).is_uneven


def _freedom(model: ModelState) -> float:
    return min(max(1 - float(model.runs[0]["leaning"]), _LEAST_FREEDOM), 1.0)


def allow_for_runs(model: ModelState) -> None:
    """Where the label stays the same for long, trees can win a whole run by luck."""
    weight, free = model.trees.blend.weight[0], _freedom(model)
    if not len(model.trees.forest.classes):
        weight["trees"] *= free
    weight["first_variance"] = _FIRST_VARIANCE * free * free
    weight["variance"] = min(weight["variance"], weight["first_variance"])


def allow_for_order(model: ModelState, arrival: Arrival) -> None:
    """Uneven labels err together, so a whole burst of them counts as less than one.

    Until that was known they counted in full, so the weights start again. They also do when the
    networks change their way of learning.
    """
    schedule, weight = model.trees.schedule[0], model.trees.blend.weight[0]
    replays = bool(len(model.trees.forest.replays))
    if (arrival.is_uneven and not is_uneven(model.trees)) or (
        replays and not schedule["fair_step"]
    ):
        weight["trees"] = _UNEVEN_WEIGHT * _freedom(model)
        weight["variance"] = weight["first_variance"]
        votes = [
            vote._replace(first_weight=_UNEVEN_VOTES.get(vote.name, 0.0))
            if vote and not vote.is_evidence
            else vote
            for vote in votes_by_lane(model.networks, model.voters)
        ]
        model.mixer.state[:], model.runs["leaning"] = new_mixer(votes).state, 0
    schedule["fair_step"] = (schedule["fair_step"] or model.counters[0]["step"]) if replays else 0
    weight["most_worth"] = _LABELS_PER_BURST / arrival.disorder if arrival.is_uneven else 1
