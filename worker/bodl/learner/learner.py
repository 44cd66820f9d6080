"""The learner as its callers see it: batches of steps in, probabilities and alerts out."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np

from bodl import drift as alerts
from bodl.drift import Alert, Monitor
from bodl.errors import BodlError, SettingsError, SnapshotError
from bodl.learner.decision import decided
from bodl.learner.growth import grown_for_batch, grown_for_record, grown_for_sample, trimmed
from bodl.learner.inputs.encoding import dense_inputs
from bodl.learner.inputs.slow_columns import withholds
from bodl.learner.loop import (
    DRIFTED,
    FULL,
    HEARD,
    PAUSED,
    REFIT_DUE,
    SAMPLE_FULL,
    SURELY_DRIFTED,
    StepArrays,
    take_steps,
)
from bodl.learner.memory import bilevel
from bodl.learner.memory.fair_replay import gains_of
from bodl.learner.network.engine import Engine
from bodl.learner.network.networks import steadiest
from bodl.learner.one_record import OneRecord
from bodl.learner.presets import RECIPES, Recipe, recipe_for, with_rate
from bodl.learner.settings import ENGINES, ModelSettings
from bodl.learner.state import ModelState, new_state
from bodl.learner.steps import NONE, OpenWindows, Pauses, Results, Steps
from bodl.learner.storage import load_state, save_state
from bodl.learner.trees import fitting, refits
from bodl.learner.trees.background import Fitter
from bodl.learner.trees.refits import TREES_SECTION, Refits
from bodl.learner.weighting import checked_weights
from bodl.native.arrays import Doubles, Flags, Floats, Int32s, Keys, Structs
from bodl.native.binding import Bound
from bodl.native.jit import python_or_compiled
from bodl.native.slot_table import SlotTable
from bodl.read.batch import Features, features_from_rows
from bodl.read.order import in_name_order
from bodl.sections import Section
from bodl.storage.blocks import BlockStore

if TYPE_CHECKING:
    import torch

_DEFAULTS = ModelSettings()


def _open_engine(engine: str, device: str) -> Engine | None:
    if engine not in ENGINES:
        raise SettingsError(f"There is no engine {engine!r}. Choose {' or '.join(ENGINES)}.")
    if engine == "compiled":
        if device != "cpu":
            raise SettingsError(f"Device {device!r} needs the torch engine. Choose it, or use cpu.")
        return None
    opened: Engine = _torch_engine().TorchEngine(device)
    return opened


def _torch_engine() -> Any:
    try:
        from bodl.learner.network import torch_engine
    except ModuleNotFoundError as error:
        raise SettingsError(
            "This needs PyTorch, which is not installed. Install bodl with its `torch` extra."
        ) from error
    return torch_engine


class Fits(Protocol):
    """What a learner's owner needs of its trees' refits."""

    @property
    def fitter(self) -> Fitter[Any]: ...
    @property
    def block_names(self) -> list[str]: ...
    def forget_blocks(self) -> None: ...
    def records_without_waiting(self, model: ModelState, waiting: int, /) -> int: ...


class Learner:
    """One BODL classifier. `recipe` replaces the preset's, for experiments."""

    def __init__(
        self,
        settings: ModelSettings = _DEFAULTS,
        *,
        engine: str = "compiled",
        device: str = "cpu",
        recipe: Recipe | None = None,
        model: ModelState | None = None,
    ) -> None:
        recipe = recipe or recipe_for(settings.preset, settings.learning_rate)
        self.settings = settings
        self.engine = engine
        self.classes: list[str] = []
        self.model = model or new_state(recipe, settings.seed, settings.max_inputs)
        self.refits = Refits(settings.seed)
        if model is None:
            refits.start(self.model)
        self._engine = _open_engine(engine, device)
        self._indexes: dict[str | None, int] = {None: NONE}
        self._monitor = Monitor("ddm" if recipe.ddm else "default")
        self._bound: Bound[ModelState] | None = None
        self._one: OneRecord | None = None
        self._predicted_by: ModelState | None = None  # If its last step only predicted `_one`.

    @property
    def model_step(self) -> int:
        return int(self.model.counters[0]["step"])

    @property
    def predicted_classes(self) -> list[str]:
        """The others have only been heard of, in open windows."""
        return self.classes[: self.model.counters[0]["classes"]]

    @property
    def columns(self) -> Sequence[str]:
        """What the columns of its results' `probabilities` are."""
        return self.classes

    @property
    def fits(self) -> Fits:
        return self.refits

    @property
    def slot_tables(self) -> dict[str, SlotTable]:
        """What it keeps of a waiting event beside `model.pending`, by the name of the part."""
        return {}

    def process(
        self,
        steps: Steps,
        *,
        frozen: bool = False,
        watched: Features | None = None,
        pauses: Pauses | None = None,
        times_ms: Sequence[int] = (),
    ) -> tuple[Results, list[Alert]]:
        """Take the steps in order. When frozen, labels are scored and free their slots, no more.

        The alerts watch the steps' features, or in their place the same rows of `watched`.
        `times_ms`, the time of each row, helps them to tell a daily or weekly cycle from drift.
        """
        if not frozen:
            self.refits.resume(self.model)
        results, drifted = self._take(steps, frozen, pauses)
        if watched is not None and watched is not steps.features:
            steps = steps._replace(features=watched)
        return results, self._monitor.observe(steps, results, self.classes, drifted, times_ms)

    def predict(self, steps: Steps) -> Results:
        """Take steps without labels, unseen by the alerts."""
        return self._take(steps, frozen=True)[0]

    def predict_one(self, features: Features) -> Results:
        """`predict` for features of one row. The next call for one row overwrites the results."""
        return self._take_one(features, NONE).results.value

    def learn_one(
        self, features: Features, label: str | None, weights: Doubles | None = None
    ) -> list[Alert]:
        """`process` for features of one row."""
        if (index := self._indexes.get(label)) is None:
            return self.process(Steps.in_order(features, [label], weights))[1]
        weight = math.nan if weights is None else checked_weights(weights, 1).item()
        one = self._take_one(features, index, weight)
        steps = Steps(features, one.rows, [label], one.slots)
        return self._monitor.observe(steps, one.results.value, self.classes, one.drifted)

    def _take(
        self, steps: Steps, frozen: bool, pauses: Pauses | None = None
    ) -> tuple[Results, Flags]:
        """The results, and the steps at which the learner concluded that the stream has changed."""
        count, features = len(steps.rows), steps.features
        if not count == len(steps.labels) == len(steps.slots):
            raise ValueError("Steps need as many labels and slots as rows.")
        weights = checked_weights(steps.weights, count)
        windows = steps.open_windows if self.model.recipe.refitted_trees and not frozen else None
        heard = self._heard(steps, weights, windows) if windows else None
        labels = self._class_indexes(steps, weights, frozen)
        results = Results.blank(labels, len(self.classes))
        entries = in_name_order(features)
        arrays = StepArrays(
            features.starts, *entries, steps.rows, steps.slots, weights, frozen, steps.keeps_slots
        )
        if steps.owners is not None:
            arrays = arrays._replace(owners=steps.owners)
        if windows and heard is not None:
            silent, taken = self._indexes[windows.timeout_label], np.zeros(1, np.int64)
            known = heard["label"] != NONE
            arrays = arrays._replace(timeout_class=silent, heard=heard[known], heard_taken=taken)
            if windows.owners is not None:
                arrays = arrays._replace(heard_owners=windows.owners[known])
        drifted = np.zeros(count, np.bool_)
        self.model = grown_for_batch(self.model, len(self.classes), steps.slots)
        self._run(Bound(arrays), Bound(results), drifted, pauses)
        return results, drifted

    def _take_one(self, features: Features, label: int, weight: float = math.nan) -> OneRecord:
        one, classes = self._one, len(self.classes)
        # Both are put back at the end, so that an interrupted call leaves nothing half done.
        predicted_by, self._predicted_by, self._one = self._predicted_by, None, None
        if one is None or one.classes != classes:
            one, predicted_by = OneRecord(classes), None
            self.model = grown_for_batch(self.model, classes, one.slots)
        is_predicted = one.fill(features, label, weight) and predicted_by is self.model
        self._run(one.arrays, one.results, one.drifted, None, is_predicted)
        self._one = one
        if label == NONE and self._engine is None:
            self._predicted_by = self.model
        return one

    def _run(
        self,
        arrays: Bound[StepArrays],
        bound_results: Bound[Results],
        drifted: Flags,
        pauses: Pauses | None,
        is_predicted: bool = False,
    ) -> None:
        """Call the loop until it is through, and do what it stops for."""
        take = python_or_compiled(take_steps, self._engine is None)
        rows, results = arrays.value.rows, bound_results.value
        index, last_paused, self._predicted_by = 0, NONE, None
        heard = len(arrays.value.heard)
        while index < len(rows) or (heard and arrays.value.heard_taken[0] < heard):
            if pauses and index < len(rows):
                pause_at, end = pauses.span(results, index)
                span = arrays.value._replace(rows=rows[:end], pause_at=pause_at)
                arrays = Bound(span._replace(last_paused=last_paused))
            if (model := self._bound) is None or model.value is not self.model:
                model = self._bound = Bound(self.model)
            index, reason, amount, unknown = take(
                self._engine, model, arrays, bound_results, index, is_predicted
            )
            is_predicted = False
            if reason == FULL:
                self.model = grown_for_record(self.model, amount, unknown)
            elif reason == SAMPLE_FULL:
                self.model = grown_for_sample(self.model, amount)
            elif pauses and reason == PAUSED:
                pauses.paused(results, index)
                last_paused = index
            elif reason in (DRIFTED, SURELY_DRIFTED):
                recipe, bold = self.model.recipe, self._adapt(amount, reason == SURELY_DRIFTED)
                results.adapted[index - 1], drifted[index - 1] = recipe.bilevel, recipe.ddm or bold
            elif reason == REFIT_DUE:
                self.model = self.refits.advance(self.model)

    def _adapt(self, drifted_records: int, sure: bool) -> bool:
        """Says whether the step was to a new concept."""
        model = self.model
        bold = model.recipe.bilevel and bilevel.adapt(
            self._engine, model, drifted_records, sure=sure
        )
        if model.recipe.refitted_trees:
            if bilevel.has_prompt_labels(model):
                refits.give_way(model, is_new_concept=bold)
            self.model = self.refits.advance(model)
        return bold

    def _class_indexes(self, steps: Steps, weights: Floats, frozen: bool) -> Int32s:
        indexes, labels = self._indexes, steps.labels
        try:
            return np.fromiter(map(indexes.__getitem__, labels), np.int32, len(labels))
        except KeyError:
            for label in () if frozen else self._labels_that_count(steps, weights):
                self._add_class(label)
            return np.array([indexes.get(label, len(self.classes)) for label in labels], np.int32)

    def _add_class(self, label: str | None) -> None:
        if label is not None and label not in self._indexes:
            self._indexes[label] = len(self.classes)
            self.classes.append(label)

    def _heard(self, steps: Steps, weights: Floats, windows: OpenWindows) -> Structs:
        """Their classes are added along with the steps', in the order in which all of them came."""
        self._add_class(windows.timeout_label)
        heard, before = np.zeros(len(windows.labels), HEARD), windows.before
        heard["weight"] = checked_weights(windows.weights, len(heard))
        windows = windows._replace(labels=[self.refits.believed(it) for it in windows.labels])
        if not self._indexes.keys() >= {*windows.labels}:
            labels = np.insert(
                np.array(steps.labels, object), before, np.array(windows.labels, object)
            )
            rows, slots = (
                np.insert(steps.rows, before, NONE),
                np.insert(steps.slots, before, windows.slots),
            )
            merged = Steps(steps.features, rows, labels.tolist(), slots)
            self._class_indexes(merged, np.insert(weights, before, heard["weight"]), False)
        heard["before"], heard["slot"] = before, windows.slots
        heard["label"] = [self._indexes.get(label, NONE) for label in windows.labels]
        return heard

    def _labels_that_count(self, steps: Steps, weights: Floats) -> Iterator[str | None]:
        """Those of weight 0 are left out, so that they add no class."""
        stored, kept = self.model.pending.predictions["weight"], {}
        for row, label, slot, weight in zip(
            steps.rows.tolist(), steps.labels, steps.slots.tolist(), weights.tolist(), strict=True
        ):
            if row != NONE:
                kept[slot] = weight
            elif math.isnan(weight):
                weight = kept[slot] if slot in kept else stored[slot]
            if weight != 0:
                yield label

    def erase_from_sample(self, entities: Keys) -> None:
        self.model = self.refits.erase(self.model, entities)

    def erase_rare_values(self) -> None:
        self._monitor.erase_rare_values()

    def knows_any(self, features: Features) -> bool:
        """Whether one of the features has an input."""
        return bool(np.isin(self.model.vocabulary.columns["key"], features.keys).any())

    def depth_weights(self) -> Floats:
        """The lead network's hedge, from the shallowest head to the deepest."""
        return self.model.networks.lead.hedge[: self.model.recipe.lead.depth].copy()

    def torch_module(self) -> "torch.nn.Module":
        """A copy of the best single network, which takes `network_inputs`."""
        if not self.model_step:
            raise BodlError("The model has no network yet. Have it learn a label first.")
        network = steadiest(trimmed(self.model).networks)
        module: torch.nn.Module = _torch_engine().exported(network, len(self.classes))
        return module

    def network_inputs(self, features: Features) -> Floats:
        inputs = dense_inputs(self.model.vocabulary, features, gains_of(self.model))
        if withholds(slow := self.model.slow_columns):
            inputs[:, slow.withheld[: inputs.shape[1]]] = 0
        return inputs

    def retune(self, settings: ModelSettings) -> None:
        """Take the settings that may change on a trained model."""
        if settings.learning_rate != self.settings.learning_rate:
            rate = settings.learning_rate or RECIPES[self.settings.preset].lead.rate
            networks, recipe = self.model.networks, with_rate(self.model.recipe, rate)
            lead = networks.lead._replace(design=recipe.lead)
            steady = networks.steady._replace(design=recipe.steady)
            networks = networks._replace(lead=lead, steady=steady)
            self.model = self.model._replace(recipe=recipe, networks=networks)
        self.settings = dataclasses.replace(
            self.settings,
            learning_rate=settings.learning_rate,
            class_weights=settings.class_weights,
            thresholds=settings.thresholds,
        )

    def state(self, blocks: BlockStore | None = None) -> dict[str, Section]:
        """Given blocks, the trees' sample goes to them, as far as it has changed."""
        facts: dict[str, Any] = {"settings": dataclasses.asdict(self.settings)}
        facts["classes"] = list(self.classes)
        trees = self.refits.state(self.model.trees, blocks)
        others = {"alerts": self._monitor.state(), TREES_SECTION: trees}
        return save_state(self.model, facts) | others

    @classmethod
    def from_state(
        cls,
        sections: Mapping[str, Section],
        *,
        engine: str = "compiled",
        device: str = "cpu",
        blocks: BlockStore | None = None,
    ) -> Self:
        if "learner" not in sections:
            raise SnapshotError("it holds no model")
        facts = sections["learner"].facts
        settings = ModelSettings.from_facts(facts["settings"])
        model = load_state(sections, settings.max_inputs)
        learner = cls(settings, engine=engine, device=device, recipe=model.recipe, model=model)
        learner.model = model._replace(trees=learner.refits.restore(sections, blocks))
        learner.classes = list(facts["classes"])
        learner._indexes |= {label: index for index, label in enumerate(learner.classes)}
        if "alerts" in sections:
            learner._monitor = Monitor.from_state(sections["alerts"])
        return learner


def warm_up(settings: ModelSettings = _DEFAULTS, engine: str = "compiled") -> None:
    """Compile or load every kernel, so that no later call waits for the compiler."""
    learner = Learner(settings, engine=engine)
    features = features_from_rows([{"number": row, "category": "a"} for row in range(2)])
    results, _ = learner.process(Steps.in_order(features, ["a", "b"], np.ones(2)))
    decided(results, learner.classes, settings, {"a": 0.5})
    bilevel.adapt(learner._engine, learner.model, 2)
    learner.state()
    fitting.warm_up()
    alerts.warm_up()
