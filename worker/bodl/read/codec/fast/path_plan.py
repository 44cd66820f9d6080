"""Builds the tree of paths, asking the plain code for the role of each as a stream shows it."""

import dataclasses
import re

import numpy as np

from bodl.native.arrays import Bytes, Structs, grown
from bodl.read.codec.fast import fields
from bodl.read.codec.fast.paths import (
    CONTEXTS,
    EVERY_NAME,
    FILTER_SIZE,
    NO_NAME,
    NODE,
    ROOT,
    UNKNOWN,
    UNMENTIONED_NAMES,
    PathTree,
    filter_index,
    find_slot,
    is_shared,
)
from bodl.read.codec.fast.text import DECLINED
from bodl.read.codec.fast.values import ITEM
from bodl.read.extractor import Extractor
from bodl.read.inputs import MAX_CLASS_BYTES, MAX_ESCAPED_CLASS_BYTES
from bodl.read.kinds import Kind
from bodl.read.settings import KEY_AS_ID, FieldKinds, FieldMapping, Limits
from bodl_schemas import connect
from bodl_schemas import fields as plain
from bodl_schemas.fields import ENVELOPE, INSIDE, MAX_PATH_LENGTH, OUR_FIELDS, ROW_INDEX, folded
from bodl_schemas.layout import is_beside_value

MOST_PATHS = 2**17
_MOST_NAME_BYTES = 2**23
_WILDCARD = re.compile(r"[*?[]")
_KNOWN_OPTIONS = (
    *("label_field", "id_field", "features", "ignore", "numeric", "literal", "avro_schema"),
    *("protobuf_descriptor", "protobuf_message", "protobuf_label_message", "weight_field"),
    *("verbatim_ids", "verbatim_values", "where", "label_id_field", "label_value"),
)
_ROLES = {
    plain.ID: fields.ID,
    plain.LIKE_ID: fields.ID,
    plain.LABEL: fields.LABEL,
    plain.LIKE_LABEL: fields.LABEL,
    plain.METADATA: fields.LEFT_OUT,
    plain.UNUSED: fields.UNUSED,
}
_ID_ROLES = (plain.ID, plain.LIKE_ID, plain.INSIDE_ID)
_KINDS = {
    Kind.TIME: fields.TIME,
    Kind.CODE: fields.CODE,
    Kind.TEXT: fields.FREE_TEXT,
    None: fields.ENTITY,
}


class PathPlan:
    def __init__(self, mapping: FieldMapping, limits: Limits, kinds: FieldKinds) -> None:
        self._plain, self._kinds = Extractor(mapping, limits, kinds), kinds
        self._id_from_key = is_beside_value(mapping.id_field)
        self._options = list(map(folded, (*_paths_in(mapping), *kinds.paths, *kinds.entities)))
        self._mentioned = np.zeros(FILTER_SIZE, np.bool_)
        for path in (*self._options, *OUR_FIELDS, *ROW_INDEX, *connect.FIELDS):
            for name in path.split("."):
                if (index := filter_index(*_whole(name))) != DECLINED:
                    self._mentioned[index] = True
        # It stands for all the names that share a node.
        names = (f"x{number}" for number in range(FILTER_SIZE))
        self._stand_in = next((it for it in names if self._is_shared(UNMENTIONED_NAMES, it)), None)
        rules = {
            "max_depth": limits.max_depth,
            "max_features": min(limits.max_features, 2**62),
            "reads_words": not mapping.literal,
            "chooses_fields": self._plain.roles.chooses_fields,
            "class_bytes": MAX_CLASS_BYTES if mapping.literal else MAX_ESCAPED_CLASS_BYTES,
            "verbatim_ids": mapping.verbatim_ids,
            "verbatim_values": mapping.verbatim_values,
            "id_from_key": self._id_from_key,
            "bare_labels": self._id_from_key and mapping.label_field not in ("id", ENVELOPE),
        }
        self.rules = np.array([tuple(rules[it] for it in fields.RULES.names or ())], fields.RULES)
        self.forget()

    def forget(self) -> None:
        self._paths, self._name_bytes = [""], 0
        nodes, names, slots = np.zeros(16, NODE), np.zeros(256, np.uint8), np.zeros(32, np.int32)
        self.tree = PathTree(nodes, names, slots, self._mentioned)
        nodes[ROOT].others, nodes[ROOT].shares = UNKNOWN, self._shares([""])
        nodes[ROOT].longest_path = MAX_PATH_LENGTH

    @property
    def is_full(self) -> bool:
        return len(self._paths) >= MOST_PATHS or self._name_bytes >= _MOST_NAME_BYTES

    def add_paths(self, text: Bytes, places: Structs) -> None:
        """Add those of a record's unknown paths whose parents are known."""
        parents = places["node"][places["parent"][1:]]
        is_new = (places["node"][1:] == UNKNOWN) & (parents != UNKNOWN)
        spans = places[1:][is_new][["name_start", "name_end"]].tolist()
        for parent, (start, end) in zip(parents[is_new].tolist(), spans, strict=True):
            if not self.is_full:
                self._add(parent, str(end) if start == ITEM else text[start:end].tobytes().decode())

    def _add(self, parent: int, name: str) -> None:
        if self._is_shared(self.tree.nodes["shares"][parent], name):
            if self.tree.nodes["others"][parent] == UNKNOWN:
                others = self._add_node(parent, self._stand_in or "")
                self.tree.nodes["others"][parent] = others
            return
        if self.tree.slots[find_slot(self.tree, parent, *_whole(name))] == ROOT:
            self._enter(self._add_node(parent, name))

    def _is_shared(self, shares: int, name: str) -> bool:
        return is_shared(shares, self._mentioned, *_whole(name))

    def _enter(self, index: int) -> None:
        parent, start, end = self.tree.nodes[index].item()[:3]
        self.tree.slots[find_slot(self.tree, parent, self.tree.names, start, end)] = index

    def _add_node(self, parent: int, name: str) -> int:
        index, (spelled, _, length) = len(self._paths), _whole(name)
        self._make_room(length)
        path = name if parent == ROOT else f"{self._paths[parent]}.{name}"
        self._paths.append(path)
        node, is_features = self.tree.nodes[index], parent == ROOT and name == ENVELOPE
        node.parent, node.others, node.name_start = parent, UNKNOWN, self._name_bytes
        self.tree.names[self._name_bytes :][:length] = spelled
        node.name_end = self._name_bytes = self._name_bytes + length
        node.names_itself = not is_features
        node.in_features = is_features or self.tree.nodes["in_features"][parent]
        counts_prefix = bool(node.in_features) and self._plain.roles.literal
        node.longest_path = MAX_PATH_LENGTH - len(INSIDE) * counts_prefix
        inner = (path + ".").removeprefix(INSIDE)
        node.shares = self._shares([path + ".", inner, INSIDE + inner])
        if place := self._plain.roles.place_of(path):
            node.opens, node.opens_whole = True, place.is_time or place.is_code
        node.marks = self._marks(name) if parent == ROOT else 0
        if parent == ROOT and name.startswith(INSIDE):  # It passes for a field inside `features`.
            node.roles = fields.UNSURE
        else:
            node.roles = [self._role(path, context) for context in range(CONTEXTS)]
        if (kind := self._kind_of(path.removeprefix(INSIDE))) and kind[1] in self._kinds.paths:
            node.kind_path = self._kinds.paths.index(kind[1])
            node.entity = self._kinds.entities.index(kind[1]) if kind[0] is None else 0
        return index

    def _make_room(self, name_bytes: int) -> None:
        nodes, names, slots, _ = self.tree
        if (needed := self._name_bytes + name_bytes) > len(names):
            self.tree = self.tree._replace(names=grown(names, 2 * needed))
        if len(self._paths) == len(nodes):
            emptied = np.zeros(2 * len(slots), np.int32)
            self.tree = self.tree._replace(nodes=grown(nodes, 2 * len(nodes)), slots=emptied)
            for index in slots[slots != ROOT].tolist():
                self._enter(index)

    def _shares(self, prefixes: list[str]) -> int:
        """Which names, after any of these spellings of a prefix, no option can tell apart."""
        shares = UNMENTIONED_NAMES if prefixes == [""] else EVERY_NAME
        for prefix in map(folded, prefixes):
            for option in self._options:
                fixed = _WILDCARD.split(option, maxsplit=1)[0]
                if fixed != option and (fixed.startswith(prefix) or prefix.startswith(fixed)):
                    return NO_NAME
                if option.startswith(prefix):
                    shares = UNMENTIONED_NAMES
        return shares if self._stand_in else NO_NAME

    def _marks(self, name: str) -> int:
        return (
            fields.NOT_OURS * (name not in OUR_FIELDS)
            | fields.FOREIGN * self._plain.roles.is_foreign(name)
            | fields.IS_FEATURES * (name == ENVELOPE)
            | fields.IS_LABEL * (name == "label")
            | fields.IS_SCHEMA * (name == connect.SCHEMA)
            | fields.NOT_CONNECT * (name not in connect.FIELDS)
        )

    def _role(self, path: str, context: int) -> int:
        role = self._plain.roles.role_of(path, enveloped=bool(context & fields.ENVELOPED))
        if context & fields.ONLY_OURS:
            role = {"id": plain.ID, "label": plain.LABEL}.get(path, role)
        if not isinstance(role, str):
            is_unused = self._id_from_key and role in _ID_ROLES
            return fields.UNUSED if is_unused else _ROLES.get(role, fields.UNSURE)
        if self._plain.weights and self._plain.weights.is_weight(role):
            return fields.WEIGHT
        kind, is_numeric = self._kind_of(role), self._plain.is_numeric(role)
        reader = self._plain.kind_reader
        if reader and (reader.parts_of(role) or (kind and kind[1] not in self._kinds.paths)):
            return fields.UNSURE  # The plain reader puts a key of several parts together.
        if kind is None:
            return fields.NUMERIC if is_numeric else fields.FEATURE
        return fields.UNSURE if is_numeric and kind[0] is Kind.CODE else _KINDS[kind[0]]

    def _kind_of(self, name: str) -> tuple[Kind | None, str] | None:
        return self._plain.kind_reader.kind_of(name) if self._plain.kind_reader else None


def knows_options(mapping: FieldMapping) -> bool:
    """An option that the kernels have not been taught must send every record the plain way."""
    others = (it for it in dataclasses.fields(mapping) if it.name not in _KNOWN_OPTIONS)
    return all(getattr(mapping, option.name) == option.default for option in others)


def _paths_in(mapping: FieldMapping) -> list[str]:
    """The paths and patterns that the user gave."""
    label = [mapping.label_field] * (mapping.label_field != "label")
    identifier = [mapping.id_field] * (mapping.id_field not in ("id", KEY_AS_ID))
    others = filter(
        None, [mapping.weight_field, mapping.label_id_field, *mapping.events.conditions]
    )
    return [*label, *identifier, *others, *mapping.features, *mapping.ignore, *mapping.numeric]


def _whole(name: str) -> tuple[Bytes, int, int]:
    """A name as the kernels take it."""
    spelled = np.frombuffer(bytearray(name, "utf-8", "surrogatepass"), np.uint8)
    return spelled, 0, len(spelled)
