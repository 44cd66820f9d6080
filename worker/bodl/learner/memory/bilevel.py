"""The first-order bilevel step, which the trigger sets off.

A copy of the network (phi) takes inner steps on the drifted records and on replayed ones, then
looks ahead on episodic records that the inner steps did not use. The network (theta) moves a share
of the way to the result, and the copy is discarded.

The paper replays its memory at random, and after a real change that memory is mostly wrong. So
with `Recipe.recall`, a sharp change after a long calm is taken to start a new concept: the learner
stops consulting the records from before it, and replays only the episodes that fit the new one.
"""

import math
from dataclasses import dataclass

import numpy as np

from bodl.learner.memory.replay import episodic_rows, latest_rows, start_concept
from bodl.learner.network.engine import Engine
from bodl.learner.network.networks import replay_rows, steadiest
from bodl.learner.network.weights import Network, blend, copy_of
from bodl.learner.state import ModelState
from bodl.learner.trees.standing import seems_uneven
from bodl.learner.voters.ensemble import present
from bodl.native.arrays import Floats, Int64s
from bodl.native.jit import python_or_compiled
from bodl.native.random import shuffle

HELD_OUT = 0.2
CAUTIOUS_STEP = 0.3  # The paper's gamma.
BOLD_STEP = 0.9
MOST_DRIFTED = 256
CALM_RECORDS = 500
CONTRADICTION = 0.9  # Of the usual probability of the label.
LEAST_SHORTFALL = 1.5
LEAST_LABEL_CHANGES = 0.2
LEAST_GAIN = 0.05
PROMPT_LAG = 20
PASSES = 3
HEAD_SHRINK = 0.1  # A new concept keeps the features, and shrinks the heads' weights.
EPISODE = 32  # Records that are neighbours in time, and are recalled together.
CANDIDATE_EPISODES = 6
EPISODE_TOLERANCE = 0.1


def _mean(probabilities: Floats) -> float:
    # NumPy's order of summation depends on the processor.
    return math.fsum(probabilities.tolist()) / len(probabilities)


@dataclass(frozen=True)
class _Step:
    engine: Engine | None
    model: ModelState

    def _replay(self, network: Network, rows: Int64s, *, learn: bool) -> Floats:
        out, model = np.empty(len(rows), np.float32), self.model
        input_size = model.vocabulary.sizes[0]["inputs"]
        run = python_or_compiled(replay_rows, self.engine is None)
        remembered = model.memory, model.slow_columns, rows
        run(self.engine, network, model.counters, input_size, *remembered, learn, out)
        return out

    def score(self, network: Network, rows: Int64s) -> Floats:
        """The probability that the network gives to each record's label."""
        return self._replay(network, rows, learn=False)

    def train(self, network: Network, rows: Int64s) -> Floats:
        """Returns each record's score from just before it was learned."""
        return self._replay(network, rows, learn=True)

    def shuffled(self, rows: Int64s, passes: int = 1) -> Int64s:
        rows = np.tile(rows, passes)
        shuffle(self.model.generator, rows)
        return rows

    def split(self, rows: Int64s) -> tuple[Int64s, Int64s]:
        """Some to replay and some to hold out."""
        rows, held_out = self.shuffled(rows), math.ceil(HELD_OUT * len(rows))
        return rows[held_out:], rows[:held_out]

    def with_shrunk_heads(self, network: Network) -> Network:
        copy = copy_of(network)
        copy.weights[copy.classes_row * copy.width : copy.inputs_row * copy.width] *= HEAD_SHRINK
        return copy

    def episode_scores(self, network: Network, episodes: Int64s) -> np.ndarray:
        scores = self.score(network, episodes.ravel()).reshape(episodes.shape)
        return np.array([_mean(episode) for episode in scores])

    def recall(self, network: Network, drifted: Int64s, onset: int) -> Int64s:
        """The episodic records of an earlier concept that has come back, if one has.

        Learning the drifted records improves some episodes most. They are believed only if learning
        them alone predicts the drifted records better than the drifted records predict each other.
        """
        rows = episodic_rows(self.model.memory, before=onset)
        episodes = rows[len(rows) % EPISODE :].reshape(-1, EPISODE)
        if len(episodes) < CANDIDATE_EPISODES:
            return rows[:0]
        adapted = self.with_shrunk_heads(network)
        unaided = _mean(self.train(adapted, drifted)[len(drifted) // 2 :])
        self.train(adapted, self.shuffled(drifted, PASSES - 1))
        before = self.episode_scores(network, episodes)
        gains = self.episode_scores(adapted, episodes) - before
        best = np.argsort(-gains, kind="stable")[:CANDIDATE_EPISODES]
        best = best[gains[best] > LEAST_GAIN]
        if not len(best):
            return rows[:0]
        reminded = self.with_shrunk_heads(network)
        self.train(reminded, self.shuffled(episodes[best].ravel(), PASSES))
        if _mean(self.score(reminded, drifted)) <= unaided:
            return rows[:0]
        after = self.episode_scores(reminded, episodes)
        fitting = (after > before + LEAST_GAIN) & (
            after > np.median(after[best]) - EPISODE_TOLERANCE
        )
        recalled: Int64s = episodes[fitting].ravel()
        return recalled

    def contradicting(self) -> Int64s:
        """The latest records, from where the steadiest network began to do far worse, if it did."""
        rows = latest_rows(self.model.memory, 2 * MOST_DRIFTED, int(self.model.counters[0]["step"]))
        scores = self.score(steadiest(self.model.networks), rows)
        usual = _mean(scores[: len(rows) // 2])
        shortfalls = np.cumsum(CONTRADICTION * usual - scores[::-1][:MOST_DRIFTED].astype(float))
        count = int(shortfalls.argmax()) + 1 if shortfalls.max() > LEAST_SHORTFALL else 0
        earlier, labels = np.split(self.model.memory.kept["label"][rows], [len(rows) - count])
        rows = rows[len(rows) - count :]
        # A run of one class is a burst, such as a new attack, and says nothing against the past.
        # Nor do classes that are new.
        labels = labels[np.isin(labels, earlier)]
        changes = np.count_nonzero(np.diff(labels))
        return rows if changes > LEAST_LABEL_CHANGES * count else rows[:0]

    def move_cautiously(self, network: Network, drifted: Int64s) -> None:
        replay, held_out = self.split(episodic_rows(self.model.memory))
        inner = self.shuffled(np.concatenate([drifted, replay[: len(drifted)]]))
        adapted = copy_of(network)
        self.train(adapted, np.concatenate([inner, held_out[: len(inner)]]))
        blend(network, adapted, CAUTIOUS_STEP)

    def move_to_new_concept(self, drifted: Int64s) -> None:
        model = self.model
        lead, lead_average, steady, steady_average = model.networks
        step = int(model.counters[0]["step"])
        onset = step - len(drifted)
        networks = [network for network in (lead, steady) if network.design.depth]
        recalled = self.recall(networks[-1], drifted, onset)
        replay, held_out = self.split(recalled)
        for network in networks:
            inner = self.shuffled(np.concatenate([drifted, replay]), PASSES)
            adapted = self.with_shrunk_heads(network)
            self.train(adapted, np.concatenate([inner, held_out]))
            blend(network, adapted, BOLD_STEP)
        if model.recipe.average_span:
            blend(lead_average, lead, 1.0)
            blend(steady_average, steady, 1.0)
        start_concept(model.memory, onset, recalled)
        for voter, state in present(model.voters):
            voter.forget_before(state, onset, step)


def has_prompt_labels(model: ModelState) -> bool:
    """The first label of a burst is prompt, and yet the labels are not."""
    return bool(model.counters[0]["lag"] < PROMPT_LAG and not seems_uneven(model.trees))


def adapt(
    engine: Engine | None, model: ModelState, drifted_records: int, *, sure: bool = False
) -> bool:
    """Take a step, and say whether it was to a new concept."""
    counters, step = model.counters[0], _Step(engine, model)
    drifted = latest_rows(model.memory, min(drifted_records, MOST_DRIFTED), int(counters["step"]))
    calm = sure and counters["step"] - counters["sure_step"] > CALM_RECORDS
    # With late labels a passing spell is over before it is known, and forgetting would do harm.
    prompt = has_prompt_labels(model)
    if sure:
        counters["sure_step"] = counters["step"]
    if model.recipe.recall and calm and prompt and len(contradicting := step.contradicting()):
        step.move_to_new_concept(contradicting)
        return True
    if not model.trees.schedule[0]["fair_step"]:  # Else the latest records would mislead it.
        step.move_cautiously(model.networks.lead, drifted)
    return False
