"""`bodl.BODL`: the learner as a library, with River's method names."""

import os
import threading
from collections import deque
from collections.abc import Hashable, Iterable, Mapping, Sequence, Sized
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bodl.core.features.deriver import DERIVE_SECTION, Deriver
from bodl.core.reasons import Explainer
from bodl.drift import Alert
from bodl.errors import BodlError, NewerFormatError, SettingsError, SnapshotError
from bodl.files import write_whole
from bodl.learner.decision import decided
from bodl.learner.learner import Learner
from bodl.learner.settings import ModelSettings
from bodl.learner.steps import NONE, Results, Steps
from bodl.library.first_answers import fingerprint_of, packed_answer, unpacked_answer
from bodl.library.labels import Label, class_name, is_no_label, listed_labels, warn_of_missing_words
from bodl.library.records import ReadValues, ValueReader
from bodl.library.values import warn_caller
from bodl.library.waiting_ids import WaitingIds
from bodl.library.weights import read_weights
from bodl.native.arrays import Doubles, Floats
from bodl.read.batch import FeatureRow, Features
from bodl.read.readings import Readings
from bodl.read.settings import FieldKinds
from bodl.sections import Section
from bodl.snapshot import pack, unpack
from bodl.storage.blocks import BlockStore
from bodl.storage.embedded import with_embedded
from bodl.storage.model_file import read_model
from bodl.storage.row_log import RowLog
from bodl_schemas import Reason, canonical_id

if TYPE_CHECKING:
    import torch

    _Classifier = object
else:
    try:  # River's metrics accept only its own subclasses.
        from river.base import Classifier as _Classifier
    except ImportError:
        _Classifier = object

_KEPT_ALERTS = 1000
_PLAIN = frozenset({str, bool, int, float, np.str_, np.bool_, np.int64, np.float64})
_LIMITS = ("max_classes", "max_pending")
_EXTRACT_SECTION = "extract"  # As the worker names it.


class BODL(_Classifier):
    """A classifier that learns one record at a time, and is scored before it learns.

    >>> model = BODL()
    >>> for amount in range(200):
    ...     model.learn_one({"amount": amount % 20, "card": "debit"}, amount % 20 > 9)
    >>> model.predict_one({"card": "debit", "amount": 17})
    True
    """

    _multiclass = True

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
        time_field: str | None = None,
        entities: Sequence[str] | None = None,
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
        named: Any = {"entities": entities, "categorical": categorical, "text": text}
        if min(_whole("max_classes", max_classes), _whole("max_pending", max_pending)) < 1:
            raise SettingsError("max_classes and max_pending must each be at least 1.")
        settings = ModelSettings(
            preset=preset,
            seed=_whole("seed", seed),
            learning_rate=None if learning_rate is None else _real("learning_rate", learning_rate),
            max_inputs=_whole("max_inputs", max_inputs),
            class_weights=_by_class("class_weights", class_weights),
            thresholds=_by_class("thresholds", thresholds),
            kinds=FieldKinds(time_field=time_field, **named),
            max_entities=_whole("max_entities", max_entities),
        )
        self._numeric = _names("numeric", numeric)
        self._reader = ValueReader(settings.kinds, self._numeric, literal=False)
        self._checked_by_position: bool | None = None
        # The kernels release the GIL, and even a prediction writes to the model's scratch arrays.
        self._lock = threading.RLock()
        self._deriver = Deriver(settings.kinds, settings.max_entities)
        self.alerts: deque[Alert] = deque(maxlen=_KEPT_ALERTS)
        self._learner = Learner(settings, engine=engine, device=device)
        self._labels: dict[str, Label] = {}  # Each class as it was first given.
        self._names: dict[tuple[type, Label], str] = {}  # Of labels that have been checked.
        self._pending = WaitingIds()
        # The id of the latest record that was held, and its features with their history.
        self._latest_held: tuple[str, Features] | None = None

    @property
    def classes(self) -> list[Label]:
        """In order of appearance, which is also the order of columns of probabilities."""
        with self._lock:
            return [self._labels.get(name, name) for name in self._learner.classes]

    @property
    def model_step(self) -> int:
        """How many labels it has learned."""
        return self._learner.model_step

    @property
    def sampled_share(self) -> float:
        """Of the predictions with an id, the share that waits: below 1 if labels come too late."""
        return self._pending.share

    def predict_one(self, x: FeatureRow, *, id: Hashable | None = None) -> Label:
        """The predicted class, or None before any is known. An id holds it for `learn_one`."""
        with self._lock:
            learner = self._learner
            results = decided(self._predict(x, id), learner.classes, learner.settings)
            if (index := results.predicted.item()) == NONE:
                return None
            return self._labels.get(learner.classes[index], learner.classes[index])

    def predict_proba_one(self, x: FeatureRow, *, id: Hashable | None = None) -> dict[Label, float]:
        with self._lock:
            shares, classes = self._predict(x, id).probabilities[0].tolist(), self.classes
        if not any(shares):  # It was first answered before any class was known.
            return {}
        # River wants a sum that is nearer to 1 than single precision allows.
        total = 1.0 if self._reader.literal else sum(shares)
        return {label: share / total for label, share in zip(classes, shares, strict=True)}

    def learn_one(
        self, x: FeatureRow, y: Label, w: float | None = None, *, id: Hashable | None = None
    ) -> None:
        """Learn a label, with the weight `w`. If its id waits, that record is used, and not `x`."""
        weights = None if w is None else read_weights([w], 1)
        with self._lock:
            if id is not None and (key := _id_text(id)) in self._pending:
                if (names := self._class_names([y])) != [None]:
                    slots = np.array([self._pending.take(key, self.max_pending)])
                    rows = self._reader.read([])
                    self._learn(Steps(rows.features, np.array([NONE]), names, slots, weights), rows)
            elif id is None or not isinstance(x, Sized) or len(x):
                self._learn_at_once(self._read(x), self._class_name(y), weights)
            elif not is_no_label(y):
                warn_caller(
                    "A label is not learned, because x is empty and no prediction waits under its "
                    "id. Pass the record as x or, if the id has had to make way, raise max_pending."
                )
                self._pending.miss()

    def explain_one(self, x: FeatureRow, n: int = 3, *, label: Label = None) -> list[Reason]:
        """The `n` strongest reasons for a class, by default the predicted one. Changes nothing."""
        if _whole("n", n) < 1:
            raise BodlError(f"n is {n}. Ask for at least 1 reason.")
        with self._lock:
            learner, rows = self._learner, self._read(x)
            features = self._as_predicted(rows)
            if label is None:
                results = learner.predict_one(features)
                index = int(decided(results, learner.classes, learner.settings).predicted[0])
            elif (name := class_name(label)) in learner.classes:
                index = learner.classes.index(name)
            else:
                raise BodlError(f"The model has no class {label!r:.60}. See `classes` for its own.")
            if index == NONE:
                return []
            return Explainer(learner).reasons(features, rows.kinds, 0, index, n)

    def predict_many(self, X: Any) -> list[Label]:
        """`X` is a 2-D array, a data frame, or a sequence of what `predict_one` takes."""
        with self._lock:
            return [label for each in self._predict_all(X) for label in self._predictions(each)]

    def predict_proba_many(self, X: Any) -> Floats:
        """A row per record and a column per class."""
        with self._lock:
            nothing = np.zeros((0, len(self._learner.classes)), np.float32)
            return np.concatenate([nothing, *(each.probabilities for each in self._predict_all(X))])

    def learn_many(self, X: Any, y: Iterable[Label], w: Iterable[float] | None = None) -> None:
        self.test_then_train(X, y, w)

    def test_then_train(
        self, X: Any, y: Iterable[Label], w: Iterable[float] | None = None
    ) -> list[Label]:
        """Predict each record and then learn it, in order. Returns the predictions."""
        with self._lock:
            batches, labels = self._batches(X), listed_labels(y)
            if len(labels) != (rows := sum(batch.features.rows for batch in batches)):
                raise BodlError(
                    f"There are {rows} records but {len(labels)} labels. Give one each."
                )
            weights = read_weights(w, rows)
            names = self._class_names(labels)
            predictions: list[Label] = []
            for batch in batches:
                part = slice(len(predictions), len(predictions) + batch.features.rows)
                steps = Steps.in_order(batch.features, names[part], weights[part])
                predictions += self._predictions(self._learn(steps, batch))
            return predictions

    def to_torch(self) -> "torch.nn.Module":
        """A copy of the network (in `default`, the averaged one): inputs in, probabilities out."""
        with self._lock:
            return self._learner.torch_module()

    def network_inputs(self, X: Any) -> Floats:
        """Records scaled and laid out as the module of `to_torch` takes them."""
        with self._lock:
            features = map(self._peek, self._batches(X) or [self._reader.read([])])
            return np.concatenate(list(map(self._learner.network_inputs, features)))

    def save(self, path: str | os.PathLike[str]) -> None:
        with self._lock:
            write_whole(Path(path), self._pack())

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, engine: str = "compiled", device: str = "cpu"
    ) -> "BODL":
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
            facts = {
                "labels": {name: _plain(label) for name, label in self._labels.items()},
                **self._pending.facts(),
                "limits": {name: int(getattr(self, name)) for name in _LIMITS},
            }
            fields = {"literal": self._reader.literal, "numeric": self._numeric}
            readings = Readings(self._reader.readings.by_field)  # Its `numeric` is in ours by now.
            reading = {"fields": fields, "readings": readings.facts()}
            own = {
                "library": Section(facts, {}),
                _EXTRACT_SECTION: Section({"settings": reading}, {}),
                DERIVE_SECTION: self._deriver.state(),
            }
            return pack(self._learner.state() | own)

    @classmethod
    def _unpack(cls, blob: bytes, engine: str, device: str) -> "BODL":
        sections = unpack(blob)
        facts = sections["library"].facts if "library" in sections else {}
        if not facts:
            sections.pop("held", None)  # They wait for labels on a worker's topics.
        learner = Learner.from_state(sections, engine=engine, device=device)
        settings = vars(learner.settings).copy()
        settings |= {name: paths or None for name, paths in vars(settings.pop("kinds")).items()}
        extract = sections.get(_EXTRACT_SECTION)
        fields = extract.facts["settings"]["fields"] if extract else {"literal": False}
        readings = Readings.of_model(extract.facts["settings"]) if extract else Readings()
        settings["numeric"] = None if fields["literal"] else list(readings.numeric) or None
        model = cls(**settings, engine=engine, device=device, **facts.get("limits", {}))
        model._reader.literal = fields["literal"]
        model._reader.use(readings)
        rows = RowLog(with_embedded(BlockStore(), sections))
        model._deriver.restore(sections[DERIVE_SECTION], rows, with_waiting=bool(facts))
        model._learner = learner
        model._labels = facts.get("labels", {})
        model._pending = WaitingIds.from_facts(facts) if facts else WaitingIds()
        return model

    def _predict(self, x: FeatureRow, id: Hashable | None) -> Results:
        rows = self._read(x)
        if id is None:
            return self._learner.predict_one(self._peek(rows))
        key, fingerprint = _id_text(id), fingerprint_of(rows)
        if (answer := self._pending.answer_of(key)).startswith(fingerprint):
            return unpacked_answer(answer, len(self._learner.classes))
        steps = Steps.in_order(rows.features, [None])
        steps.slots[0] = self._pending.slot_for(key, self.max_pending)
        steps = self._enriched(steps, rows)
        results = self._learner.predict(steps)
        self._pending.keep_answer(key, packed_answer(fingerprint, results))
        self._latest_held = key, steps.features
        return results

    def _as_predicted(self, rows: ReadValues) -> Features:
        """A record that has just been held is in history, and must not be judged against itself."""
        if self._latest_held:
            key, features = self._latest_held
            if self._pending.answer_of(key).startswith(fingerprint_of(rows)):
                return features
        return self._peek(rows)

    def _predict_all(self, X: Any) -> Iterable[Results]:
        for features in map(self._peek, self._batches(X)):
            yield self._learner.predict(Steps.in_order(features, [None] * features.rows))

    def _read(self, x: FeatureRow) -> ReadValues:
        rows = self._reader.read_one(x)
        if self._reader.by_position is not self._checked_by_position:
            self._check_known(rows.features)
        return rows

    def _batches(self, X: Any) -> list[ReadValues]:
        batches = self._reader.batches(X)
        if batches:
            self._check_known(batches[0].features)
        return batches

    def _check_known(self, features: Features) -> None:
        """A model that has learned from names and is given an array would only guess."""
        self._checked_by_position = self._reader.by_position
        has_numbers = not (features.keys & np.uint64(1)).all()  # New categories are no surprise.
        if self.model_step and has_numbers and not self._learner.knows_any(features):
            warn_caller(
                "The model has learned none of these features. It knows a feature by its name, "
                "and the columns of an array or a list are named 0, 1 and so on. Give records in "
                "the form that it learned from."
            )

    def _peek(self, rows: ReadValues) -> Features:
        return self._deriver.peek(rows.features, rows.kinds) if rows.kinds else rows.features

    def _enriched(self, steps: Steps, rows: ReadValues) -> Steps:
        if rows.kinds is None:
            return steps
        return steps._replace(features=self._deriver.enrich(steps, rows.kinds))

    def _learn(self, steps: Steps, rows: ReadValues) -> Results:
        times_ms = rows.kinds.times_ms.tolist() if rows.kinds else ()
        results, alerts = self._learner.process(
            self._enriched(steps, rows), watched=rows.features, times_ms=times_ms
        )
        self.alerts.extend(alerts)
        return results

    def _learn_at_once(self, rows: ReadValues, name: str | None, weights: Doubles | None) -> None:
        if rows.kinds is None and weights is None:
            self.alerts.extend(self._learner.learn_one(rows.features, name))
        else:
            self._learn(Steps.in_order(rows.features, [name], weights), rows)

    def _predictions(self, results: Results) -> list[Label]:
        classes = [*self.classes, None]
        results = decided(results, self._learner.classes, self._learner.settings)
        return [classes[index] for index in results.predicted.tolist()]

    def _class_name(self, label: Label) -> str | None:
        key = (type(label), label) if type(label) in _PLAIN else None
        if key in self._names:
            return self._names[key]
        is_known = (name := self._class_names([label])[0]) in self._learner.classes
        if key and name and is_known and len(self._names) < self.max_classes:
            self._names[key] = name
        return name

    def _class_names(self, labels: list[Label]) -> list[str | None]:
        names = [None if is_no_label(label) else class_name(label) for label in labels]
        new = {*names} - {None, *self._learner.classes}
        if new and len(new) + len(self._learner.classes) > self.max_classes:
            raise BodlError(
                f"These labels would make more than {self.max_classes} classes. "
                "Check that the label is a class and not a quantity, or raise max_classes."
            )
        if not self._reader.literal:
            warn_of_missing_words(new)
        for name, label in zip(names, labels, strict=True):
            if name is not None:
                self._labels.setdefault(name, label)
        return names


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
        return canonical_id(id)
    except ValueError:  # A UUID or a tuple, which no topic carries.
        return str(id)


def _plain(label: Label) -> Label:
    return label.item() if isinstance(label, np.generic) else label
