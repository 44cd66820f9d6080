"""The two things that an engine does: a forward pass and a training step.

Code that calls these is written once. Compiled, its `engine` is None and the calls go to kernels.
Run as plain Python, it is handed an `Engine`, and the calls go there.
"""

from typing import Any, Protocol

from numba.extending import overload

from bodl.arrays import Records
from bodl.jit import kernel
from bodl.learner.adam import adam_step
from bodl.learner.forward import forward
from bodl.learner.gradients import next_hedge
from bodl.learner.network import Network
from bodl.learner.rank_one import rank_one_step
from bodl.learner.simd import store


class Engine(Protocol):
    def predict(self, network: Network, inputs: Records, classes: int) -> None: ...

    def train(
        self, network: Network, label: int, rate: float, hedge: bool
    ) -> None: ...


def predict(engine: Engine | None, network: Network, inputs: Records, classes: int) -> None:
    """Fill the network's `head_probabilities`."""
    assert engine is not None
    engine.predict(network, inputs, classes)


def train(
    engine: Engine | None,
    network: Network,
    inputs: Records,
    label: int,
    classes: int,
    slots: int,
    rate: float,
    hedge: bool,
) -> None:
    """Learn the record that the network last predicted, and update the hedge if asked to."""
    assert engine is not None
    engine.train(network, label, rate, hedge)


@kernel
def _train_compiled(
    network: Network, inputs: Records, label: int, classes: int, slots: int, rate: float, hedge: bool
) -> None:
    discounted = next_hedge(network, label)
    if network.design.adam:
        adam_step(network, inputs, label, classes, slots, rate)
    else:
        rank_one_step(network, inputs, label, classes, rate)
    if hedge:
        store(network.hedge, 0, discounted)


_OPTIONS = {"strict": False, "jit_options": {"_nrt": False, "forceinline": True}}


@overload(predict, **_OPTIONS)  # type: ignore[untyped-decorator]
def _predict_in_kernels(engine: Any, network: Any, inputs: Any, classes: Any) -> Any:
    return lambda engine, network, inputs, classes: forward(network, inputs, classes)


@overload(train, **_OPTIONS)  # type: ignore[untyped-decorator]
def _train_in_kernels(engine: Any, network: Any, inputs: Any, label: Any, classes: Any, slots: Any, rate: Any, hedge: Any) -> Any:
    return lambda engine, network, inputs, label, classes, slots, rate, hedge: _train_compiled(
        network, inputs, label, classes, slots, rate, hedge
    )
