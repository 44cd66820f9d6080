"""A batch of predictions to bytes: the very bytes that fastavro and msgspec would write."""

import itertools
from collections.abc import Sequence

import msgspec
import numpy as np

from bodl.native.arrays import Bytes
from bodl.native.texts import pack_texts
from bodl.read.codec.fast.text import constant
from bodl.write.kernels import (
    ENTRY_BYTES,
    FIXED_BYTES,
    PredictionColumns,
    write_avro,
    write_json,
)
from bodl.write.predictions import Predictions


def avro_predictions(predictions: Predictions, prefix: bytes) -> list[bytes]:
    labels = pack_texts([label or "" for label in predictions.labels])
    ids, classes = pack_texts(predictions.ids), pack_texts(predictions.classes)
    columns = _columns(predictions, ids, labels, classes, separator=b"\0")
    out = np.empty(_room(columns) + len(prefix) * len(columns.offsets), np.uint8)
    ends = np.zeros(len(columns.offsets) + 1, np.int64)
    probabilities = np.ascontiguousarray(predictions.probabilities, np.float32)
    write_avro(columns, probabilities, constant(prefix), out, ends[1:])
    written = out[: ends[-1]].tobytes()
    return [written[start:end] for start, end in itertools.pairwise(ends.tolist())]


def json_predictions(predictions: Predictions) -> list[bytes]:
    ids = _lines([identifier or None for identifier in predictions.ids])
    labels, classes = _lines(predictions.labels), _lines(predictions.classes)
    columns = _columns(predictions, ids, labels, classes, separator=b"\n")
    known = np.arange(predictions.probabilities.shape[1]) < predictions.known_classes[:, None]
    probabilities = _lines(predictions.probabilities[known].tolist())
    out = np.empty(_room(columns) + len(probabilities), np.uint8)
    return out[: write_json(columns, probabilities, out)].tobytes().split(b"\n")[:-1]


def _lines(items: Sequence[object]) -> Bytes:
    return constant(msgspec.json.Encoder().encode_lines(items))


def _columns(
    predictions: Predictions, ids: Bytes, labels: Bytes, classes: Bytes, separator: bytes
) -> PredictionColumns:
    class_starts = np.concatenate([[0], np.flatnonzero(classes == ord(separator)) + 1])
    most = int(predictions.known_classes.max(initial=0))
    if most > min(len(predictions.classes), predictions.probabilities.shape[1]):
        raise AssertionError("the learner reported more classes than it has")
    return PredictionColumns(
        predictions.partitions,
        ids,
        labels,
        classes,
        class_starts,
        np.fromiter(predictions.offsets, np.int64, len(predictions.offsets)),
        predictions.predicted,
        predictions.known_classes,
        predictions.model_steps,
    )


def _room(columns: PredictionColumns) -> int:
    # Twice the classes' text: one of them is written again, as the prediction.
    classes = 2 * len(columns.classes) + ENTRY_BYTES * len(columns.class_starts)
    return len(columns.offsets) * (FIXED_BYTES + classes) + len(columns.ids) + len(columns.labels)
