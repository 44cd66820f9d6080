"""Weighs the voters: a softmax of the weighted sum of their log probabilities.

The weights take Newton steps on the votes behind the predictions that were emitted, however long
ago. So they tune themselves to the labels' delay. The votes are a vector per class, with a lane
per vote.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bodl.learner.voters.voter import Vote
from bodl.native.arrays import Floats
from bodl.native.jit import inlined, kernel
from bodl.native.simd import (
    LANES,
    aligned_zeros,
    fma,
    lane_numbers,
    load,
    load_one,
    splat,
    store,
    total,
    where_above,
)
from bodl.native.vector_math import exp, log

MOST_VOTES = LANES - 3  # The others hold the probability that is emitted, and what it blends.
_FIRST_VARIANCE = 0.005
_RUNS_VARIANCE = 0.08  # Of how far the weights lie towards those for long runs of one label.
_VARIANCE_PER_STEP = 1e-6  # Keeps the weights able to move.
_WEIGHTS, _FLOOR, _COVARIANCE = 0, LANES, 2 * LANES


class Mixer(NamedTuple):
    votes: int  # The lanes in use.
    state: Floats  # The weights, the floors, then the weights' covariance, a row per vote.
    logs: Floats  # The log of the votes at hand. Not state.
    shares: Floats  # Their mixed probabilities, by class. Not state.


def new_mixer(votes: Sequence[Vote | None]) -> Mixer:
    """A lane with no vote has the floor 1, and is ignored."""
    if len(votes) > MOST_VOTES:
        raise ValueError(f"The mixer weighs {MOST_VOTES} votes at most, and got {len(votes)}.")
    state, shift = aligned_zeros(_COVARIANCE + len(votes) * LANES), _shift_for_runs(votes)
    state[:_FLOOR], state[_FLOOR:_COVARIANCE] = _first_weights(votes), 1
    state[_COVARIANCE:] = _RUNS_VARIANCE * np.outer(shift[: len(votes)], shift).ravel()
    for lane, vote in enumerate(votes):
        if vote:
            state[_FLOOR + lane] = vote.floor
            state[_COVARIANCE + lane * LANES + lane] += _FIRST_VARIANCE
    return with_classes(state, 0)


def _first_weights(votes: Sequence[Vote | None]) -> Floats:
    weights = aligned_zeros(LANES)
    weights[: len(votes)] = [vote.first_weight if vote else 0 for vote in votes]
    averaged = [lane for lane, vote in enumerate(votes) if vote and not vote.is_evidence]
    if total_weight := weights[averaged].sum(dtype=np.float64):
        weights[averaged] /= np.float32(total_weight)
    return weights


def _shift_for_runs(votes: Sequence[Vote | None]) -> Floats:
    """From the first weights to those for long runs of one label, if any vote suits them."""
    weights, shift = _first_weights(votes), aligned_zeros(LANES)
    if any(vote and vote.weight_in_runs for vote in votes):
        for lane, vote in enumerate(votes):
            if vote and not vote.is_evidence:
                shift[lane] = vote.weight_in_runs - weights[lane]
    return shift


def pull_for_runs(votes: Sequence[Vote | None]) -> Floats:
    """For `lean`: the shift to the weights for runs, divided by its first variance."""
    shift = _shift_for_runs(votes)
    shift /= _FIRST_VARIANCE + _RUNS_VARIANCE * math.fsum(it * it for it in shift.tolist())
    return shift


def with_classes(state: Floats, classes: int) -> Mixer:
    votes = (len(state) - _COVARIANCE) // LANES
    return Mixer(votes, state, aligned_zeros(classes * LANES), aligned_zeros(classes + LANES))


@inlined
def _softmax(scores: Floats, count: int) -> None:
    highest = scores[0]
    for index in range(count):
        highest = max(highest, scores[index])
    norm = splat(0.0)
    for at in range(0, count, LANES):
        odds = where_above(count - at, lane_numbers(), exp(load(scores, at) - highest), 0.0)
        store(scores, at, odds)
        norm += odds
    for at in range(0, count, LANES):
        store(scores, at, load(scores, at) / total(norm))


@kernel
def mix(mixer: Mixer, votes: Floats, classes: int) -> None:
    """Fill `logs` and `shares`."""
    weights, floors = load(mixer.state, _WEIGHTS), load(mixer.state, _FLOOR)
    for label in range(classes):
        logs = where_above(1.0, floors, log(load(votes, label * LANES) + floors), 0.0)
        store(mixer.logs, label * LANES, logs)
        mixer.shares[label] = total(weights * logs)
    _softmax(mixer.shares, classes)


@kernel
def lean(mixer: Mixer, pull: Floats, amount: float) -> None:
    """Make the weights what they would be, had the first ones been shifted by so much of a pull.

    They move by their covariance: all the way in a new mixer, and hardly once labels have told.
    """
    state, change = mixer.state, splat(0.0)
    for lane in range(mixer.votes):
        change = fma(load_one(pull, lane), load(state, _COVARIANCE + lane * LANES), change)
    store(state, _WEIGHTS, fma(amount, change, load(state, _WEIGHTS)))


@kernel
def train_mixer(mixer: Mixer, label: int, classes: int, lag: int, weight: float) -> None:
    """One Kalman step on the votes last mixed, of the true class against the rest."""
    state, logs = mixer.state, mixer.logs
    miss, margins = 0.0, splat(0.0)
    for other in range(classes):
        if other != label:
            miss += mixer.shares[other]
            margin = load(logs, label * LANES) - load(logs, other * LANES)
            margins = fma(mixer.shares[other], margin, margins)
    if miss < 1e-9:
        return
    margins /= miss
    curvature = weight * max(miss * (1 - miss), miss * miss / 4)
    store(logs, 0, margins)
    direction = splat(0.0)
    for lane in range(mixer.votes):
        direction = fma(load_one(logs, lane), load(state, _COVARIANCE + lane * LANES), direction)
    damping = 1 / (1 + curvature * max(total(direction * margins), 0.0))
    store(state, _WEIGHTS, fma(weight * miss * damping, direction, load(state, _WEIGHTS)))
    store(logs, 0, direction)
    # The later the labels, the less a recent run of luck says about the present.
    variance = _VARIANCE_PER_STEP / (1 + lag / 10)
    for lane in range(mixer.votes):
        row = _COVARIANCE + lane * LANES
        change = load_one(logs, lane) * direction
        store(state, row, fma(-curvature * damping, change, load(state, row)))
        if state[_FLOOR + lane] < 1:
            state[row + lane] += variance * max(1 - state[row + lane] / _FIRST_VARIANCE, 0.0)
