"""The presets: every number that defines a learner. A snapshot stores its own."""

from typing import NamedTuple


class Architecture(NamedTuple):
    depth: int  # Hidden layers, each with a head. At most 16.
    units: int
    residual: bool
    adam: bool  # Else the rank-one rule of `rank_one.py`.
    rate: float
    head_gain: float = 1.0  # The heads' rate, as a multiple.
    early_boost: float = 0.0  # The rate starts at 1 + this multiple, and eases down.
    late_slowing: float = 0.0  # Late labels divide the rate by up to 1 + this,
    late_head_slowing: float = 0.0  # and the heads' by up to 1 + this again.
    similarity: float = 0.1  # The paper's lambda.
    hedge_rate: float = 0.01  # The paper's eta.
    hedge_floor: float = 0.2  # Shared among the heads.


class Gains(NamedTuple):
    """The size of the inputs that `encoding.py` derives from a numeric column. 0 leaves one out."""

    bins: float = 0.0
    change: float = 0.0
    residual: float = 0.0


class Recipe(NamedTuple):
    lead: Architecture  # Trains once on each record.
    steady: Architecture  # Trains on replayed records too. Absent at depth 0.
    mixed: bool  # Whether a mixer weighs several voters, or the lead network speaks alone.
    replays: int = 0
    rare_replay: bool = False  # Also replay the episodic memory's records of rare classes.
    average_span: float = 0.0  # Records over which each network's weights are averaged.
    neighbours: bool = False
    label_history: bool = False  # The last label and the class shares vote.
    sparse_linear: bool = False  # Linear models of the tokens and of the categories vote.
    sparse_zeros: bool = False  # Leave a mostly-zero column uncentred, so zeros cost nothing.
    gains: Gains = Gains()
    recent_records: int = 32
    episodic_records: int = 256
    balanced_memory: bool = False
    ddm: bool = True  # The trigger: DDM, or the likelihood ratio at `trigger_threshold`.
    trigger_threshold: float = 0.0
    sure_threshold: float = 0.0  # For a new concept. Taking a chance run for one does real harm.
    confirmation_records: int = 0  # Records from the sure trigger firing to its bilevel step.
    bilevel: bool = True
    recall: bool = False  # The bilevel step seeks out the episodes that fit the drifted records.
    rehearsal: bool = False  # The episodic memory's records are rehearsed, by `rehearsal.py`.
    count_biases: bool = False  # The heads' biases follow the log of their classes' counts.
    changes_as_predicted: bool = False  # A late label learns the change inputs of its prediction.
    slow_column_lag: int = 0  # From this lag on, useless slow columns are withheld. Never at 0.
    average_lag_share: float = 0.0  # The averages' span grows by this share of the lag.
    refitted_trees: bool = False  # Boosted trees are blended with the mixer's probabilities.
    easy_miss: float = 0.0  # The networks train on a sample of the labels that they miss by less.


ABSENT = Architecture(depth=0, units=32, residual=True, adam=False, rate=0.0)
_PAPER_NETWORK = Architecture(depth=15, units=30, residual=False, adam=True, rate=0.01)
_PAPER = Recipe(lead=_PAPER_NETWORK, steady=ABSENT, mixed=False)
_FAST_NETWORK = Architecture(4, 32, True, False, rate=0.002, head_gain=1.2, early_boost=1.5)

RECIPES = {
    "default": Recipe(
        lead=_FAST_NETWORK._replace(late_slowing=3.0, late_head_slowing=1.0),
        steady=Architecture(2, 128, True, False, rate=0.001),
        mixed=True,
        replays=2,
        rare_replay=True,
        average_span=1000.0,
        neighbours=True,
        label_history=True,
        sparse_linear=True,
        sparse_zeros=True,
        gains=Gains(bins=1.0, change=0.7, residual=1.0),
        recent_records=8192,
        episodic_records=1024,
        balanced_memory=True,
        ddm=False,
        trigger_threshold=10.0,
        sure_threshold=14.0,
        confirmation_records=5,
        recall=True,
        rehearsal=True,
        count_biases=True,
        changes_as_predicted=True,
        slow_column_lag=16,
        average_lag_share=0.25,
        refitted_trees=True,
        easy_miss=0.05,
    ),
    "paper": _PAPER,
    "paper-1": _PAPER._replace(bilevel=False),
    "paper-base": _PAPER._replace(bilevel=False, lead=_PAPER_NETWORK._replace(similarity=0.0)),
}


def recipe_for(preset: str, learning_rate: float | None) -> Recipe:
    return with_rate(RECIPES[preset], learning_rate or RECIPES[preset].lead.rate)


def with_rate(recipe: Recipe, rate: float) -> Recipe:
    """Set the lead network's rate. The steady network's keeps its proportion."""
    if rate == recipe.lead.rate:
        return recipe
    steady_rate = recipe.steady.rate * rate / recipe.lead.rate
    return recipe._replace(
        lead=recipe.lead._replace(rate=float(rate)), steady=recipe.steady._replace(rate=steady_rate)
    )
