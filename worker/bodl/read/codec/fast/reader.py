"""A batch of messages to Inputs, with no Python object per feature."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bodl.native.arrays import Bytes, Flags, Int32s, Int64s, Structs, grown
from bodl.native.texts import unpack_texts
from bodl.read.batch import NO_TIME, Features, features_from_rows, keyed_features
from bodl.read.codec.avro import AvroSchema
from bodl.read.codec.fast.avro_plan import AvroPlan
from bodl.read.codec.fast.fields import ROW, Found
from bodl.read.codec.fast.framing import Framed
from bodl.read.codec.fast.path_plan import PathPlan
from bodl.read.codec.fast.paths import NEW_PATHS, NO_ROOM, PLACE, USED
from bodl.read.codec.fast.rows import JSON, RowBuffer, collect_ids_and_labels, read_rows
from bodl.read.codec.fast.text import DECLINED
from bodl.read.codec.fast.values import MORE_VALUES, VALUE
from bodl.read.codec.wire import Encoding
from bodl.read.inputs import Inputs
from bodl.read.kinds import MOST_CHARACTERS, NO_HOUR, KindColumns, entity_keys, normalised
from bodl.read.settings import FieldKinds, FieldMapping, Limits
from bodl_schemas import canonical_class
from bodl_schemas.fields import MOST_LEFT_OUT, SPARE_FIELDS
from bodl_schemas.times import hour_of

MAX_BATCH_BYTES = 2**29  # Positions in the text are 32-bit, and the text grows.
_SPARE_TEXT_BYTES = 2**14
_MOST_SPARE_TEXT_BYTES = 2**26  # Beyond 16 times the batch. Long paths are copied for each child.
_FULL_TREE_BATCHES = 1000  # Then it starts afresh, in case the stream's names have changed.


class Read(NamedTuple):
    inputs: Inputs  # Blank for the declined records.
    declined: list[int]
    kinds_found: list[str]  # The paths in the kinds' options that had a value.
    left_out: list[str]  # Some of the fields that stood beside an event's `features`.


class BatchReader:
    """What it remembers between batches only saves time: results never depend on it."""

    def __init__(self, mapping: FieldMapping, limits: Limits, kinds: FieldKinds) -> None:
        self._kinds = kinds
        self._paths = PathPlan(mapping, limits, kinds)
        self._batches_full = 0
        self._avro_plan = functools.lru_cache(maxsize=8)(AvroPlan)
        self._entity_names = features_from_rows([dict.fromkeys(kinds.entities, "")])
        self._most_values = limits.max_features + SPARE_FIELDS + 1
        self._scratch = _scratch(64)

    def read(
        self,
        framed: Framed,
        is_label: Flags,
        key_ids: Sequence[str | None] | None = None,
        declined: Flags | None = None,
    ) -> Read:
        """`key_ids` are the records' ids, where those come from their keys. None declines."""
        schemas = (it.schema for it in framed.encodings if it and it.schema)
        avro = self._avro_plan(tuple(sorted(set[AvroSchema](schemas), key=id)))
        text, rows = _laid_out(framed, avro)
        rows["label_only"] = is_label
        if declined is not None:
            rows["plan"][declined] = DECLINED
        if key_ids is not None:
            rows["has_key"] = list(map(bool, key_ids))
            if None in key_ids:
                rows["plan"][[it is None for it in key_ids]] = DECLINED
        starts, used = np.zeros(len(rows) + 1, np.int64), np.zeros(1, USED)
        used["text"] = len(avro.names) + framed.size
        text, found = self._read_rows(text, rows, avro, starts, used)

        text, entries = text[: used["text"][0]], starts[-1]
        identifiers, labels = _ids_and_labels(text, rows)
        inputs = Inputs(
            Features(starts, *(column[:entries] for column in found[:3]), text),  # type: ignore[call-arg,arg-type]
            rows["has_features"].astype(bool).tolist(),
            identifiers if key_ids is None else [it or "" for it in key_ids],
            labels,
            {},
            self._kind_columns(text, rows, found, used["texts"][0]) if self._kinds else None,
            None if np.isnan(found.weights).all() else found.weights,
        )
        return Read(
            inputs,
            np.flatnonzero(rows["is_read"] == 0).tolist(),
            [path for path, has in zip(self._kinds.paths, found.has_value, strict=True) if has],
            [_text(text, *span) for _, *span in found.left_out[: used["left_out"][0]].tolist()],
        )

    def _read_rows(
        self, text: Bytes, rows: Structs, avro: AvroPlan, starts: Int64s, used: Structs
    ) -> tuple[Bytes, Found]:
        paths, row = self._paths, 0
        self._batches_full += paths.is_full
        if self._batches_full > _FULL_TREE_BATCHES:
            self._batches_full = 0
            paths.forget()
        most_text = min(16 * len(text) + _MOST_SPARE_TEXT_BYTES, 2**31 - 1)
        found = self._room(len(rows), int(used["text"][0]))
        while True:
            scratch = self._scratch
            row, why, count = read_rows(
                text, rows, row, avro.tables, paths.tree, paths.rules, scratch, found, starts, used
            )
            if row == len(rows):
                return text, found
            entries, texts = int(used["entries"][0]) + count, int(used["texts"][0]) + count
            if why == NEW_PATHS and not paths.is_full:
                paths.add_paths(text, scratch.places[:count])
            elif why == MORE_VALUES and len(scratch.values) < self._most_values:
                self._scratch = _scratch(min(4 * len(scratch.values), self._most_values))
                used["places"] = 0
            elif why == NO_ROOM and entries > len(found.keys):
                keys, values, spans = (grown(it, 2 * entries) for it in found[:3])
                found = found._replace(keys=keys, values=values, spans=spans)
            elif why == NO_ROOM and 0 < len(found.texts) < texts:
                found = found._replace(texts=grown(found.texts, 2 * texts))
            elif why == NO_ROOM and len(text) < most_text:
                text = grown(text, min(2 * len(text), most_text))
            else:
                rows["plan"][row] = DECLINED

    def _room(self, rows: int, size: int) -> Found:
        entries = size // 5 + 64
        return Found(
            np.empty(entries, np.uint64),
            np.empty(entries),
            np.empty((entries, 4), np.int32),
            np.zeros((rows, len(self._kinds.entities), 2), np.int32),
            np.empty((rows + 64 if self._kinds.text else 0, 5), np.int64),
            np.empty((MOST_LEFT_OUT, 3), np.int64),
            np.zeros(len(self._kinds.paths), np.bool_),
            np.full(rows, np.nan),
        )

    def _kind_columns(self, text: Bytes, rows: Structs, found: Found, texts: int) -> KindColumns:
        ids = self._entity_ids(text, found.entities)
        return KindColumns(
            rows["time_ms"].copy(),
            ids,
            entity_keys(ids, len(self._kinds.entities)),
            _texts(text, found.texts[:texts], len(rows)),
            np.where(
                rows["time_ms"] == NO_TIME, NO_HOUR, hour_of(rows["time_ms"] + rows["offset_ms"])
            ),
        )

    def _entity_ids(self, text: Bytes, id_spans: Int32s) -> Features:
        names, (rows, width, _) = self._entity_names, id_spans.shape
        spans = np.empty((rows, width, 4), np.int32)
        spans[:, :, :2], spans[:, :, 2:] = names.spans[:, :2], id_spans + len(names.text)
        return keyed_features(
            np.arange(rows + 1) * width,
            np.ones(rows * width),
            spans.reshape(-1, 4),
            np.concatenate([names.text, text if width else text[:0]]),
        )


def _scratch(values: int) -> RowBuffer:
    """The first place, which is the record's own, stays zero: it is the root."""
    return RowBuffer(
        np.zeros(values, VALUE), np.zeros(values, PLACE), np.empty(4 * values, np.uint64)
    )


def _laid_out(framed: Framed, avro: AvroPlan) -> tuple[Bytes, Structs]:
    """The schemas' names, the records and spare room, end to end. Also where each record is."""
    count, filled = len(framed.values), len(avro.names) + framed.size
    text = np.empty(filled + framed.size + _SPARE_TEXT_BYTES, np.uint8)
    text[:filled] = np.frombuffer(b"".join([avro.names, *framed.values]), np.uint8)
    rows = np.zeros(count, ROW)
    rows["end"] = len(avro.names) + framed.lengths.cumsum()
    plans = np.array([_plan(it, avro) for it in framed.encodings], np.int64).reshape(-1, 2)
    rows["plan"], prefix_bytes = plans[framed.choices].T
    rows["start"] = rows["end"] - framed.lengths + prefix_bytes
    return text, rows


def _plan(encoding: Encoding | None, avro: AvroPlan) -> tuple[int, int]:
    if encoding is None:
        return DECLINED, 0
    return avro.roots[encoding.schema] if encoding.schema else JSON, encoding.prefix_bytes


def _ids_and_labels(text: Bytes, rows: Structs) -> tuple[list[str], list[str | None]]:
    size = (rows["id_end"] - rows["id_start"] + rows["label_end"] - rows["label_start"]).sum()
    packed = np.empty(size + 2 * len(rows), np.uint8)
    collect_ids_and_labels(text, rows, packed)
    pairs = unpack_texts(packed)
    labels = pairs[1::2]
    classes = {label: canonical_class(label) or None for label in set(labels)}
    return pairs[::2], list(map(classes.__getitem__, labels))


def _texts(text: Bytes, found: Int64s, rows: int) -> Features:
    starts = np.searchsorted(found[:, 0], np.arange(rows + 1))
    if len(found) and (features := _ascii_texts(text, found[:, 1:], starts)):
        return features
    # Unicode's normal forms are Python's work.
    by_row: dict[int, dict[str, str]] = {}
    for row, name_start, name_end, start, end in found.tolist():
        name = _text(text, name_start, name_end)
        by_row.setdefault(row, {})[name] = normalised(_text(text, start, end))
    return features_from_rows(by_row.values())._replace(starts=starts)


def _ascii_texts(text: Bytes, spans: Int64s, starts: Int64s) -> Features | None:
    """As `normalised` gives them, unless one is not ASCII."""
    firsts = spans[:, ::2].T.ravel()  # Of all the names, and then of all the texts.
    lengths, count = spans[:, 1::2].T.ravel() - firsts, len(spans)
    lengths[count:] = np.minimum(lengths[count:], MOST_CHARACTERS)
    ends = lengths.cumsum()
    packed = text[np.arange(ends[-1]) + (firsts - ends + lengths).repeat(lengths)].tobytes()
    names, texts = packed[: ends[count - 1]], packed[ends[count - 1] :]
    if not texts.isascii():
        return None
    moved = np.hstack(np.split(np.column_stack([ends - lengths, ends]), 2)).astype(np.int32)
    lowered = np.frombuffer(bytearray(names + texts.lower()), np.uint8)
    return keyed_features(starts, np.ones(count), moved, lowered)


def _text(text: Bytes, start: int, end: int) -> str:
    return str(text.data[start:end], "utf-8")
