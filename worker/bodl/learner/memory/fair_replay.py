"""Where one class is reported sooner, the networks learn from the trees' sample instead.

The latest labels are then no fair sample of their time, and a network that follows them learns
little but which events are recent. Each fit of the trees lists rows that are one (`delays.py`).
"""

from bodl.learner.inputs.encoding import encode
from bodl.learner.inputs.slow_columns import shown_inputs, withholds
from bodl.learner.inputs.vocabulary import find_tag
from bodl.learner.network.engine import Engine
from bodl.learner.network.networks import replay
from bodl.learner.presets import Gains
from bodl.learner.state import ModelState
from bodl.learner.trees.sample import find_row
from bodl.native.jit import inlined, subroutine
from bodl.native.random import draw


@inlined
def gains_of(model: ModelState) -> Gains:
    """The sample does not keep a row's change from the trend, so the networks then get none."""
    gains = model.recipe.gains
    change = 0.0 if model.trees.schedule[0]["fair_step"] else gains.change
    return Gains(gains.bins, change, gains.residual)


@inlined
def _encode_row(model: ModelState, number: int) -> int:
    """Fill `memory.replayed`, and count the inputs."""
    sample, indexes, values = model.trees.sample, model.scratch.indexes, model.scratch.shown_values
    width, inputs = 0, model.memory.replayed
    while width < sample.tags.shape[1] and sample.tags[number, width]:
        indexes[width] = find_tag(model.vocabulary, sample.tags[number, width])
        values[width] = sample.values[number, width]
        width += 1
    count = encode(model.vocabulary, indexes, values[:width], gains_of(model), inputs)
    if withholds(model.slow_columns):
        return shown_inputs(model.slow_columns, inputs[:count], inputs)
    return count


@subroutine
def replay_fairly(engine: Engine | None, model: ModelState) -> None:
    trees, counters, networks = model.trees, model.counters[0], model.networks
    offers, input_size = trees.forest.replays, model.vocabulary.sizes[0]["inputs"]
    number = find_row(trees.sample, offers[draw(model.generator, len(offers))])
    if number < 0:
        return
    inputs, kept = model.memory.replayed[: _encode_row(model, number)], model.scratch.kept[0]
    row = trees.sample.rows[number]
    kept["label"], kept["weight"] = row["label"], row["weight"]
    for network in (networks.steady, networks.lead):
        if network.design.depth:
            replay(engine, network, counters, input_size, inputs, kept, True)
