"""What a user chooses about the fields of a record."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from bodl.errors import SettingsError
from bodl_schemas import canonical_class
from bodl_schemas.fields import folded
from bodl_schemas.layout import HEADER_AS_ID, InputLayout
from bodl_schemas.layout import KEY_AS_ID as KEY_AS_ID

DEEPEST = 200  # Well inside Python's recursion limit, which depends on the caller's stack.


def _option(name: str) -> str:
    return "--" + name.replace("_", "-")


def require_positive(settings: Any, *names: str) -> None:
    """Of the named settings, or with no names of all."""
    for name in names or vars(settings):
        if not 0 < (value := getattr(settings, name)) < math.inf:
            raise SettingsError(f"{_option(name)} is {value}. Give a number above 0.")


@dataclass(frozen=True, kw_only=True)
class FieldMapping:
    """Where things are in a record. Paths are dotted, as in `order.total`."""

    label_field: str = "label"
    id_field: str = "id"  # Or KEY_AS_ID, or HEADER_AS_ID and a name.
    label_id_field: str | None = None  # Where a label names its event, if not in `id_field`.
    label_value: str | None = None  # The class that every label means.
    where: tuple[str, ...] = ()  # PATH=VALUE, for the records that are events.
    features: tuple[str, ...] = ()  # Paths or shell patterns. None given takes every other field.
    ignore: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()  # Features whose text is a number or a date, not a category.
    weight_field: str | None = None  # How much the record counts. Never a feature.
    avro_schema: str | None = None  # The text of an .avsc, for Avro that has no registry.
    protobuf_descriptor: str | None = None  # A descriptor set in base64, for the same case.
    protobuf_message: str | None = None
    protobuf_label_message: str | None = None  # On the labels topic, if it is another.
    # True for a model of format version 1, which goes on reading as it was trained: names must
    # match exactly, and all text is a category, even "True" and "N/A".
    literal: bool = False
    verbatim_ids: bool = False  # These two come from the model's `Readings`.
    verbatim_values: bool = False

    @property
    def events(self) -> InputLayout:
        own = {name: getattr(self, name) for name in ("id_field", "label_field", "where", "ignore")}
        return InputLayout(**own)

    @property
    def labels(self) -> InputLayout:
        id_field = self.label_id_field or self.id_field
        return replace(self.events, id_field=id_field, label_value=self.label_value, where=())

    @property
    def has_label_layout(self) -> bool:
        return self.label_id_field is not None or self.label_value is not None

    def __post_init__(self) -> None:
        for name in ("features", "ignore", "numeric", "where"):
            paths = getattr(self, name)
            object.__setattr__(self, name, (paths,) if isinstance(paths, str) else tuple(paths))
        if not all((self.label_field, self.id_field, *self.features, *self.ignore, *self.numeric)):
            raise SettingsError("A field's name is empty. Give a dotted path such as order.total.")
        if {self.id_field, self.label_id_field} & {"", HEADER_AS_ID}:
            raise SettingsError("An id's field has no name. Give a path, @key or @header:NAME.")
        if self.label_value is not None:
            if not self.label_value:
                raise SettingsError("--label-value is empty. Give a class, such as 1.")
            object.__setattr__(self, "label_value", canonical_class(self.label_value))
        try:
            _ = self.events.conditions
        except ValueError as error:
            raise SettingsError(str(error)) from None
        if self.label_field == self.id_field:
            raise SettingsError(
                f"--label-field and --id-field are both {self.id_field!r}. Name two fields."
            )
        if self.weight_field in ("", self.label_field, self.id_field, *self.ignore):
            raise SettingsError(
                f"--weight-field is {self.weight_field!r}. Name a field that is not the label, "
                "the id or ignored."
            )
        if self.label_field in self.features:
            raise SettingsError(
                f"--features names {self.label_field!r}, which is the label. A model that sees "
                "its label learns nothing else: take it out."
            )


@dataclass(frozen=True, kw_only=True)
class Limits:
    """A record past one of these is a dead letter."""

    max_record_bytes: int = 4 * 2**20
    max_depth: int = 32
    max_features: int = 20_000  # In one record, not counting nulls.
    max_classes: int = 1_000

    def __post_init__(self) -> None:
        require_positive(self)
        if not 2 <= self.max_depth <= DEEPEST:
            raise SettingsError(f"--max-depth is {self.max_depth}. Give from 2 to {DEEPEST}.")


def key_parts(entity: str) -> list[str]:
    return [part.strip() for part in entity.split("+")] if "+" in entity else [entity]


def _joined_groups(given: Any) -> tuple[tuple[str, ...], ...]:
    """Groups that have a field in common are one."""
    groups: list[set[str]] = []
    for group in given if isinstance(given, list | tuple) else [given]:
        is_names = isinstance(group, list | tuple) and all(isinstance(it, str) for it in group)
        if not is_names or len(fields := set(group)) < 2:
            raise SettingsError(
                f"--same-entity is {group!r:.60}. Give two or more fields, such as payer,payee."
            )
        touching = [it for it in groups if it & fields]
        groups = [it for it in groups if it not in touching] + [fields.union(*touching)]
    return tuple(sorted(tuple(sorted(group)) for group in groups))


@dataclass(frozen=True, kw_only=True)
class FieldKinds:
    """The fields that are neither plain numbers nor categories. A model stores them."""

    time_field: str | None = None
    entities: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()  # Paths or shell patterns, as is `text`.
    text: tuple[str, ...] = ()
    same_entities: tuple[tuple[str, ...], ...] = ()  # Entity fields that name the same things.

    def __post_init__(self) -> None:
        for name in ("entities", "categorical", "text"):
            given = getattr(self, name) or ()
            paths = tuple(given) if isinstance(given, list | tuple | set) else (given,)
            if not all(isinstance(path, str) and path for path in paths):
                raise SettingsError(f"{name} is {given!r:.60}. Give the names of fields, as text.")
            # Sorted, so that the order in which they are named changes nothing.
            object.__setattr__(self, name, tuple(sorted(set(paths))))
        object.__setattr__(self, "same_entities", _joined_groups(self.same_entities or ()))
        entities = {*self.entities, *(field for group in self.same_entities for field in group)}
        object.__setattr__(self, "entities", tuple(sorted(entities)))
        for entity in self.entities:
            if not all(key_parts(entity)):
                raise SettingsError(
                    f"The entity {entity!r} has an empty part. Join fields with +, as in shop+user."
                )
        if self.time_field is not None and not (
            isinstance(self.time_field, str) and self.time_field
        ):
            raise SettingsError(
                f"The time field is {self.time_field!r:.60}. Give one field's name."
            )
        for path, count in Counter(map(folded, self._named)).items():
            if count > 1:
                raise SettingsError(
                    f"The field {path!r} is given two kinds. Name it in only one of --time-field, "
                    "--entity, --categorical and --text."
                )

    @property
    def _named(self) -> tuple[str, ...]:
        time = (self.time_field,) if self.time_field else ()
        return (*time, *self.entities, *self.categorical, *self.text)

    @property
    def entity_paths(self) -> tuple[str, ...]:
        """The fields that the entities' keys are made of."""
        return tuple(dict.fromkeys(part for it in self.entities for part in key_parts(it)))

    @property
    def paths(self) -> tuple[str, ...]:
        time = (self.time_field,) if self.time_field else ()
        return tuple(dict.fromkeys((*time, *self.entity_paths, *self.categorical, *self.text)))

    @property
    def groups(self) -> dict[str, str]:
        """For each entity, the first of those that it shares a history with."""
        firsts = {field: group[0] for group in self.same_entities for field in group}
        return {field: firsts.get(field, field) for field in self.entities}

    def __bool__(self) -> bool:
        return bool(self.paths)

    def as_options(self) -> list[str]:
        """The command-line arguments that give these kinds."""
        values = {
            "--time-field": self.time_field,
            "--entity": ",".join(self.entities),
            "--categorical": ",".join(self.categorical),
            "--text": ",".join(self.text),
        }
        pairs = [*values.items(), *(("--same-entity", ",".join(it)) for it in self.same_entities)]
        return [word for option, value in pairs if value for word in (option, value)]

    def freed_from(self, mapping: FieldMapping) -> FieldMapping:
        """The mapping, no longer ignoring these fields or reading them as plain numbers."""
        own = set(map(folded, self.paths))
        ignore, numeric = (
            tuple(path for path in paths if folded(path) not in own)
            for paths in (mapping.ignore, mapping.numeric)
        )
        return replace(mapping, ignore=ignore, numeric=numeric)

    def check_against(self, mapping: FieldMapping) -> None:
        for path in self.paths:
            for option, taken in (
                ("--label-field", [mapping.label_field]),
                ("--id-field", [mapping.id_field]),
                ("--weight-field", filter(None, [mapping.weight_field])),
                ("--numeric", mapping.numeric),
                ("--ignore", mapping.ignore),
            ):
                if folded(path) in map(folded, taken):
                    raise SettingsError(
                        f"The model reads {path!r} by `{' '.join(self.as_options())}`, and "
                        f"{option} names it too. Take it out of one of them."
                    )
