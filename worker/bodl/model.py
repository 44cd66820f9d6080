"""`bodl.BODL`: the core as a library, with River's method names."""

import os
import threading
from collections import deque
from collections.abc import Hashable, Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from inspect import signature
from itertools import accumulate, zip_longest
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bodl.core.core import Core
from bodl.core.erasure import Erasure, namesakes
from bodl.core.join.fingerprints import fingerprints_of
from bodl.core.processed import Processed
from bodl.core.settings import AnswerSettings, JoinSettings, StreamSettings
from bodl.core.target import stored_learner, target_of
from bodl.drift import Alert
from bodl.errors import BodlError, NewerFormatError, SettingsError, SnapshotError
from bodl.files import write_whole
from bodl.learner.learner import Learner
from bodl.learner.settings import ModelSettings
from bodl.learner.steps import NONE, Results
from bodl.learner.storage import PENDING_SECTION
from bodl.library.labels import Label, class_name, listed_labels
from bodl.library.records import ValueReader, category_columns
from bodl.library.values import warn_caller
from bodl.library.weights import read_weights
from bodl.native.arrays import Floats
from bodl.read.batch import FeatureRow, Features, features_from_rows
from bodl.read.input_reader import Arrived
from bodl.read.inputs import Inputs
from bodl.read.readings import Reading, Readings
from bodl.read.settings import FieldKinds, Limits
from bodl.sections import Section
from bodl.snapshot import pack, unpack
from bodl.storage.blocks import BlockStore
from bodl.storage.model_file import read_model
from bodl_schemas import Reason, canonical_id
from bodl_schemas.fields import matches

if TYPE_CHECKING:
    import torch

    _Classifier = object
else:
    try:  # River's metrics accept only its own subclasses.
        from river.base import Classifier as _Classifier
    except ImportError:
        _Classifier = object

_KEPT_ALERTS, _MOST_DUE = 1000, 256
_PLAIN = frozenset({str, bool, int, float, np.str_, np.bool_, np.int64, np.float64})
_YEAR_S = 365 * 86_400.0


class Model:
    """What the classifier and the regressor share. A label's name is its text in the core."""

    _regression, interval = False, ModelSettings.interval

    def __init__(
        self,
        preset: str = "default",
        *,
        seed: int = ModelSettings.seed,
        engine: str = "compiled",
        device: str = "cpu",
        learning_rate: float | None = None,
        class_weights: Mapping[Label, float] | None = None,
        thresholds: Mapping[Label, float] | None = None,
        max_inputs: int = ModelSettings.max_inputs,
        max_classes: int = 1000,
        max_pending: int = 200_000,
        label_timeout_s: float | None = None,
        timeout_label: Label = None,
        corrections: bool = False,
        flag_rates: Mapping[Label, float] | None = None,
        time_field: str | None = None,
        entities: Sequence[str] | None = None,
        same_entities: Sequence[Sequence[str]] | None = None,
        categorical: Sequence[str] | None = None,
        text: Sequence[str] | None = None,
        numeric: Sequence[str] | None = None,
        max_entities: int = ModelSettings.max_entities,
    ) -> None:
        # River clones a model by reading its arguments back from attributes of the same names.
        self.preset, self.seed, self.engine, self.device = preset, seed, engine, device
        self.learning_rate = learning_rate
        self.class_weights, self.thresholds = class_weights, thresholds
        self.max_inputs, self.max_classes, self.max_pending = max_inputs, max_classes, max_pending
        self.time_field, self.entities, self.max_entities = time_field, entities, max_entities
        self.categorical, self.text, self.numeric = categorical, text, numeric
        self.label_timeout_s, self.timeout_label = label_timeout_s, timeout_label
        self.corrections, self.flag_rates = corrections, flag_rates
        named: Any = {"entities": entities, "categorical": categorical, "text": text}
        self.same_entities = named["same_entities"] = same_entities
        if min(_whole("max_classes", max_classes), _whole("max_pending", max_pending)) < 1:
            raise SettingsError("max_classes and max_pending must each be at least 1.")
        settings = ModelSettings(
            preset=preset,
            regression=self._regression,
            interval=_real("interval", self.interval),
            seed=_whole("seed", seed),
            learning_rate=None if learning_rate is None else _real("learning_rate", learning_rate),
            max_inputs=_whole("max_inputs", max_inputs),
            class_weights=_by_class("class_weights", class_weights),
            thresholds=_by_class("thresholds", thresholds),
            kinds=FieldKinds(time_field=time_field, **named),
            max_entities=_whole("max_entities", max_entities),
        )
        if label_timeout_s is None:
            label_timeout_s = _YEAR_S if timeout_label is None else JoinSettings.label_timeout_s
        join = JoinSettings(
            max_pending=int(max_pending),
            label_timeout_s=_real("label_timeout_s", label_timeout_s),
            timeout_label=None if timeout_label is None else class_name(timeout_label),
            corrections=bool(corrections),
        )
        stream = StreamSettings(
            limits=Limits(max_classes=int(max_classes)),
            join=join,
            answers=AnswerSettings(flag_rates=_by_class("flag_rates", flag_rates)),
            readings=Readings(numeric=tuple(_names("numeric", numeric))),
        )
        self._start(target_of(settings).learner(settings, engine=engine, device=device), stream)
        self._checked_by_position: bool | None = None
        # The kernels release the GIL, and even a prediction writes to the model's scratch arrays.
        self._lock = threading.RLock()
        self._alerts: deque[Alert] = deque(maxlen=_KEPT_ALERTS)
        # Each class as it was first given.
        self._labels = {} if join.timeout_label is None else {join.timeout_label: timeout_label}
        self._names: dict[tuple[type, Label], str] = {}  # Of labels that have been checked.
        self._events = 0  # Those that the join has seen. With no time field, they are its clock.
        self._latest_held: Processed | None = None

    def _start(self, learner: Learner, stream: StreamSettings) -> None:
        self._behind = Core(learner, stream, BlockStore())  # By the labels that are due.
        self._behind.stores_every_batch = False
        self._reader = ValueReader(learner.settings.kinds, stream.fields, stream.readings)
        # A step costs much the same for two records as for one, and batching changes no result.
        # So late labels, each a class and a weight by id, go along with the next event.
        self._due: dict[str, tuple[str, float | None]] = {}
        self._latest_id: tuple[Hashable, str] = None, ""

    @property
    def _core(self) -> Core:
        if self._due:
            self._catch_up()
        return self._behind

    def _catch_up(self) -> None:
        if self._due:
            self._step_after_due(self._reader.read_after(len(self._due)), [])

    @property
    def alerts(self) -> deque[Alert]:
        with self._lock:
            self._catch_up()
            return self._alerts

    @property
    def model_step(self) -> int:
        """How many labels it has learned."""
        with self._lock:
            return self._core.learner.model_step

    @property
    def sampled_share(self) -> float:
        """Of the predictions with an id, the share that waits: below 1 past `max_pending`."""
        return self._behind.join.share

    def learn_one(
        self, x: FeatureRow, y: Label, w: float | None = None, *, id: Hashable | None = None
    ) -> None:
        """Learn a label, with the weight `w`. If its id waits, that record is used, and not `x`."""
        weights = None if w is None else read_weights([w], 1)
        with self._lock:
            key = "" if id is None else self._join_id(id)
            if key and self._takes_late_label(key, x, y, None if weights is None else weights[0]):
                return
            core, inputs, name = self._core, self._read(x), self._class_name(y)
            if not self.corrections and self.timeout_label is None:
                key = ""  # Nothing would be kept under it.
            if key or inputs.kinds or core.needs_every_event:
                self._learn(inputs._replace(ids=[key], labels=[name], weights=weights))
            else:
                features = core.settled(inputs, learns=True).features
                core.typical.take_one(features)
                self._alerts.extend(core.learner.learn_one(features, name, weights))

    def _join_id(self, id: Hashable) -> str:
        """A label mostly comes with the id that was last predicted."""
        if id is not self._latest_id[0]:
            self._latest_id = id, self._behind.join_ids([_id_text(id)])[0]
        return self._latest_id[1]

    def _takes_late_label(self, id: str, x: FeatureRow, y: Label, weight: float | None) -> bool:
        if id in self._due or len(self._due) >= _MOST_DUE:
            self._catch_up()
        is_held = self._behind.join.holds(id)
        if not is_held and (not isinstance(x, Sized) or len(x)):
            return False
        if (name := self._class_name(y)) is not None:
            if not is_held:
                warn_caller(
                    "A label is not learned, because x is empty and no prediction waits under its "
                    "id. Pass the record as x. If the id has expired or has had to make way, see "
                    "label_timeout_s and max_pending."
                )
            self._due[id] = name, weight
            if self._is_new_class(name):  # It may be refused.
                self._catch_up()
        return True

    def _explain(self, x: FeatureRow, n: int, label: Label) -> list[Reason]:
        if _whole("n", n) < 1:
            raise BodlError(f"n is {n}. Ask for at least 1 reason.")
        with self._lock:
            learner, inputs = self._core.learner, self._read(x)
            asked, kinds = inputs, inputs.kinds
            if held := self._as_predicted(inputs):
                asked, kinds = (
                    inputs._replace(features=held.features, kinds=None),
                    held.inputs.kinds,
                )
            features, results, *_ = self._core.peek(asked)
            if label is None:
                index = results.predicted.item(-1)
            elif (name := class_name(label)) in learner.classes:
                index = learner.classes.index(name)
            else:
                raise BodlError(f"The model has no class {label!r:.60}. See `classes` for its own.")
            if index == NONE:
                return []
            return self._core.target.explainer(
                learner, self._core.typical, features, kinds, features.rows - 1, index
            ).reasons(n)

    def predict_many(self, X: Any) -> list[Label]:
        """`X` is a 2-D array, a data frame, or a sequence of what `predict_one` takes."""
        with self._lock:
            batches = map(self._core.peek, self._batches(X))
            return [label for it in batches for label in self._predictions(it.results)]

    def learn_many(self, X: Any, y: Iterable[Label], w: Iterable[float] | None = None) -> None:
        self.test_then_train(X, y, w)

    def test_then_train(
        self, X: Any, y: Iterable[Label], w: Iterable[float] | None = None
    ) -> list[Label]:
        """Predict each record and then learn it, in order. Returns the predictions."""
        with self._lock:
            batches, labels = self._batches(X), listed_labels(y)
            if len(labels) != (rows := sum(len(batch.ids) for batch in batches)):
                raise BodlError(
                    f"There are {rows} records but {len(labels)} labels. Give one each."
                )
            weights = read_weights(w, rows)
            names = self._class_names(labels)
            predictions: list[Label] = []
            for batch in batches:
                part = slice(len(predictions), len(predictions) + len(batch.ids))
                predicted = self._learn(batch._replace(labels=names[part], weights=weights[part]))
                predictions += self._predictions(predicted)
            return predictions

    def forget(self, field: str, *ids: Hashable) -> None:
        """Erase these entities of one field: their history, waiting events and kept records."""
        with self._lock:
            if not namesakes(self._core.learner.settings.kinds, field):
                raise BodlError(
                    f"{field!r:.60} is not among the model's `entities`. Give one that is."
                )
            Erasure(self._core, {field: ids}).finish()
            self._latest_held = self._reader.latest = None

    def save(self, path: str | os.PathLike[str]) -> None:
        with self._lock:
            write_whole(Path(path), self._pack())

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, engine: str = "compiled", device: str = "cpu"
    ) -> Self:
        """Open a file from `save`, `bodl evaluate --save` or `bodl state export`."""
        try:
            return cls._unpack(read_model(Path(path)), engine, device)
        except SnapshotError as error:
            newer = isinstance(error, NewerFormatError)
            remedy = "Upgrade bodl." if newer else "Save or export the model again."
            raise type(error)(f"Cannot load {path}: {error}. {remedy}") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return self._unpack, (self._pack(), self.engine, self.device)

    def _pack(self) -> bytes:
        with self._lock:
            stream = self._core.stream
            arguments = {
                "max_classes": stream.limits.max_classes,
                "max_pending": stream.join.max_pending,
                "label_timeout_s": self.label_timeout_s and stream.join.label_timeout_s,
                "timeout_label": _plain(self.timeout_label),
                "corrections": stream.join.corrections,
                "flag_rates": dict(stream.answers.flag_rates) or None,
            }
            labels = {name: _plain(label) for name, label in self._labels.items()}
            own = {"labels": labels, "arguments": arguments, "events": self._events}
            reading = {name: stream.facts()[name] for name in ("fields", "readings")}
            sections = {"library": Section(own, {}), "extract": Section({"settings": reading}, {})}
            return pack(self._core.state() | sections)

    @classmethod
    def _unpack(cls, blob: bytes, engine: str, device: str) -> Self:
        sections = unpack(blob)
        own = sections["library"].facts if "library" in sections else None
        sections.pop(PENDING_SECTION, None)
        learner = stored_learner(sections, engine=engine, device=device)
        if learner.settings.regression != cls._regression:
            learns, name = ("classes", "BODL") if cls._regression else ("numbers", "BODLRegressor")
            raise BodlError(f"This model learns {learns}. Load it with bodl.{name}.load.")
        settings, trained = vars(learner.settings).copy(), StreamSettings.of_model(sections)
        settings |= {name: paths or None for name, paths in vars(settings.pop("kinds")).items()}
        settings["numeric"] = list(trained.readings.numeric) or None
        settings |= {"engine": engine, "device": device} | (own["arguments"] if own else {})
        model = cls(
            **{name: settings[name] for name in settings.keys() & signature(cls).parameters}
        )
        model._start(learner, model._core.stream.reading_like(trained))
        if own:
            model._core.restore(sections)
            model._labels, model._events = own["labels"], own["events"]
        else:  # Any events in the file wait for labels on a worker's topics.
            model._core.replace_history(sections)
            model._core.take_habits(sections)
        model._core.configure(model._core.stream)
        return model

    def _predict(self, x: FeatureRow, id: Hashable | None) -> Results:
        """The last of the results is the record's."""
        if id is None:
            return self._core.peek(self._read(x)).results
        inputs = self._checked(self._reader.read_after(len(self._due), x))
        processed = self._step_after_due(inputs, [self._join_id(id)])
        if processed.repeats:
            return processed.repeats[0].results
        self._latest_held = processed
        return processed.results

    def _arrived(self, inputs: Inputs) -> Arrived:
        if inputs.kinds and self.time_field:
            return Arrived(inputs, times_ms := inputs.kinds.times_ms.tolist(), times_ms)
        seconds = accumulate(inputs.has_features[:-1], initial=self._events)
        return Arrived(inputs, (), [1000 * it for it in seconds][: len(inputs.ids)])

    def _step_after_due(self, inputs: Inputs, ids: list[str]) -> Processed:
        """`inputs` have a blank row for each label that is due, and then an event for each id."""
        due, self._due = self._due, {}
        labels, weights = zip(*due.values(), *[(None, None)] * len(ids), strict=True)
        given = None if weights.count(None) == len(weights) else np.array(weights, np.float64)
        is_event = [False] * len(due) + [True] * len(ids)
        return self._step(
            inputs._replace(
                has_features=is_event, ids=[*due, *ids], labels=[*labels], weights=given
            )
        )

    def _step(self, inputs: Inputs) -> Processed:
        processed = self._core.step(self._arrived(inputs))
        self._events += sum(inputs.has_features)
        self._alerts.extend(processed.alerts)
        if processed.rejected:
            raise self._too_many_classes()
        return processed

    def _learn(self, inputs: Inputs) -> Results:
        """Gives those of the new events."""
        if any(inputs.ids) or self._core.needs_every_event:
            processed = self._step(inputs)
            return Results._make(it[processed.steps.rows != NONE] for it in processed.results)
        results, alerts = self._core.step_unjoined(self._arrived(inputs))
        self._alerts.extend(alerts)
        return results

    def _as_predicted(self, inputs: Inputs) -> Processed | None:
        """A record that has just been held is in history, and must not be judged against itself."""
        if (held := self._latest_held) and self._core.join.holds(held.inputs.ids[-1]):
            pair = held.inputs, inputs._replace(ids=held.inputs.ids[-1:])
            if len({fingerprints_of(it, has_time_field=True).item(-1) for it in pair}) == 1:
                return held
        return None

    def _read(self, x: FeatureRow) -> Inputs:
        return self._checked(self._reader.read_one(x))

    def _checked(self, inputs: Inputs) -> Inputs:
        if self._reader.by_position is not self._checked_by_position:
            self._check_known(inputs.features)
        return inputs

    def _batches(self, X: Any) -> list[Inputs]:
        self._note_categories(category_columns(X))
        batches = self._reader.batches(X)
        if batches:
            self._check_known(batches[0].features)
        return batches

    def _note_categories(self, columns: list[str]) -> None:
        """Their numbers are codes from now on, also in single records and on a topic."""
        core = self._core
        stream, kinds, readings = core.stream, core.learner.settings.kinds, core.stream.readings
        new = [
            name
            for name in columns
            if name not in readings.by_field
            and not matches((*kinds.paths, *readings.numeric), name)
            and not core.learner.knows_any(features_from_rows([{name: 0.0}]))
        ]
        if new:
            codes = dict.fromkeys(new, Reading("categories", spells_numbers=True))
            readings = replace(readings, by_field={**readings.by_field, **codes})
            core.configure(replace(stream, readings=readings))
            self._reader = ValueReader(kinds, stream.fields, readings)

    def _check_known(self, features: Features) -> None:
        """A model that has learned from names and is given an array would only guess."""
        self._checked_by_position = self._reader.by_position
        has_numbers = not (features.keys & np.uint64(1)).all()  # New categories are no surprise.
        learner = self._behind.learner
        if learner.model_step and has_numbers and not learner.knows_any(features):
            warn_caller(
                "The model has learned none of these features. It knows a feature by its name, "
                "and the columns of an array or a list are named 0, 1 and so on. Give records in "
                "the form that it learned from."
            )

    def _predictions(self, results: Results) -> list[Label]:
        raise NotImplementedError

    def _is_new_class(self, name: str) -> bool:
        raise NotImplementedError

    def _class_name(self, label: Label) -> str | None:
        raise NotImplementedError

    def _class_names(self, labels: list[Label]) -> list[str | None]:
        raise NotImplementedError

    def _too_many_classes(self) -> BodlError:
        return BodlError(
            f"These labels would make more than {self.max_classes} classes. "
            "Check that the label is a class and not a quantity, or raise max_classes."
        )


class BODL(Model, _Classifier):
    """A classifier that learns one record at a time, and is scored before it learns.

    >>> model = BODL()
    >>> for amount in range(200):
    ...     model.learn_one({"amount": amount % 20, "card": "debit"}, amount % 20 > 9)
    >>> model.predict_one({"card": "debit", "amount": 17})
    True
    """

    _multiclass = True

    @property
    def classes(self) -> list[Label]:
        """In order of appearance, which is also the order of columns of probabilities."""
        with self._lock:
            return [self._labels.get(name, name) for name in self._core.learner.predicted_classes]

    def predict_one(self, x: FeatureRow, *, id: Hashable | None = None) -> Label:
        """The predicted class, or None before any is known. An id holds it for `learn_one`."""
        with self._lock:
            if (index := self._predict(x, id).predicted.item(-1)) == NONE:
                return None
            name = self._core.learner.classes[index]
            return self._labels.get(name, name)

    def predict_proba_one(self, x: FeatureRow, *, id: Hashable | None = None) -> dict[Label, float]:
        with self._lock:
            shares, classes = self._predict(x, id).probabilities[-1].tolist(), self.classes
        if not (total := sum(shares)):  # It was first answered before any class was known.
            return {}
        # River wants a sum that is nearer to 1 than single precision allows.
        pairs = zip_longest(classes, shares[: len(classes)], fillvalue=0.0)
        return {label: it / total for label, it in pairs}

    def predict_proba_many(self, X: Any) -> Floats:
        """A row per record and a column per class."""
        with self._lock:
            found = (self._core.peek(it).results.probabilities.copy() for it in self._batches(X))
            return np.concatenate(
                [np.zeros((0, len(self._core.learner.classes)), np.float32), *found]
            )[:, : len(self.classes)]

    def explain_one(self, x: FeatureRow, n: int = 3, *, label: Label = None) -> list[Reason]:
        """The `n` strongest reasons for a class, by default the predicted one. Changes nothing."""
        return self._explain(x, n, label)

    def to_torch(self) -> "torch.nn.Module":
        """A copy of the network (in `default`, the averaged one): inputs in, probabilities out."""
        with self._lock:
            return self._core.learner.torch_module()

    def network_inputs(self, X: Any) -> Floats:
        """Records scaled and laid out as the module of `to_torch` takes them."""
        with self._lock:
            batches = map(self._core.peek, self._batches(X) or [self._reader.read([])])
            return np.concatenate(
                [self._core.learner.network_inputs(it.features) for it in batches]
            )

    def _class_name(self, label: Label) -> str | None:
        key = (type(label), label) if type(label) in _PLAIN else None
        if key in self._names:
            return self._names[key]
        is_known = (name := self._class_names([label])[0]) in self._core.learner.classes
        if key and name and is_known and len(self._names) < self.max_classes:
            self._names[key] = name
        return name

    def _class_names(self, labels: list[Label]) -> list[str | None]:
        names = [None if self._reader.is_no_label(it) else class_name(it) for it in labels]
        names = list(map(self._behind.habits.booleans.of, names))
        known = {
            *self._core.learner.classes,
            *(self._labels if self.timeout_label is not None else ()),
        }
        if (new := {*names} - {None, *known}) and len(new) + len(known) > self.max_classes:
            raise self._too_many_classes()
        for name, label in zip(names, labels, strict=True):
            if name is not None:
                self._labels.setdefault(name, label)
        return names

    def _predictions(self, results: Results) -> list[Label]:
        classes = [*self.classes, None]
        return [classes[index] for index in results.predicted.tolist()]

    def _is_new_class(self, name: str) -> bool:
        return name not in self._behind.learner.classes


def _whole(name: str, value: Any) -> int:
    if not isinstance(value, Integral):
        raise SettingsError(f"{name} is {value!r:.60}. Give a whole number, or leave it out.")
    return int(value)


def _real(name: str, value: Any) -> float:
    if not isinstance(value, Real):
        raise SettingsError(f"{name} is {value!r:.60}. Give a number, or leave it out.")
    return float(value)


def _names(name: str, value: Any) -> list[str]:
    names = list(value) if isinstance(value, list | tuple | set) else [value] * (value is not None)
    if not all(isinstance(each, str) and each for each in names):
        raise SettingsError(f"{name} is {value!r:.60}. Give the names of fields, as text.")
    return sorted(names)


def _by_class(name: str, values: Any) -> dict[str, float]:
    if values is None:
        return {}
    if not hasattr(values, "items"):
        raise SettingsError(
            f"{name} is {values!r:.60}. Give a number for each class, as in {{'fraud': 0.2}}."
        )
    return {class_name(key): _real(f"{name}[{key!r}]", value) for key, value in values.items()}


def _id_text(id: Hashable) -> str:
    try:
        text = canonical_id(id)
    except ValueError:  # A UUID or a tuple, which no topic carries.
        text = str(id)
    return text if text.isprintable() and text else repr(text)


def _plain(label: Label) -> Label:
    return label.item() if isinstance(label, np.generic) else label
