"""The compiled writer gives the very bytes that fastavro and msgspec give."""

import numpy as np
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from bodl.write.compiled_writer import avro_predictions, json_predictions
from bodl.write.predictions import Predictions
from bodl_schemas import PREDICTION, encode_prediction
from tests.core.helpers import in_fresh_process

seeded = hypothesis_settings(derandomize=True, deadline=None, max_examples=60, database=None)


def hardest_predictions():
    """The longest numbers and the most escapes for the room that the writer reckons on."""
    return Predictions(
        np.full(2, 2**31 - 1),
        ["\x01" * 70, *map(chr, range(33, 200))],
        ["", "\x02" * 200],
        [None, "\x03" * 80],
        [2**63 - 1] * 2,
        np.zeros(2, np.int32),
        np.full(2, 168, np.int32),
        np.full((2, 168), 1.2345678e-31, np.float32),
        np.full(2, 2**63 - 1),
    )


@st.composite
def batches_of_predictions(draw):
    names = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=70)
    classes = draw(st.lists(names, unique=True, max_size=4))
    known = draw(st.lists(st.integers(0, len(classes)), max_size=5))

    def column(values):
        return [draw(values) for _ in known]

    shares = st.lists(st.floats(0, 1, width=32), min_size=4, max_size=4)
    return Predictions(
        np.array(column(st.integers(0, 2**31 - 1)), np.int64),
        classes,
        column(st.just("") | names),
        column(st.none() | names),
        column(st.integers(0, 2**63 - 1)),
        np.array([draw(st.integers(0, count - 1)) if count else -1 for count in known], np.int32),
        np.array(known, np.int32),
        np.array(column(shares), np.float32).reshape(-1, 4),
        np.array(column(st.integers(0, 2**63 - 1)), np.int64),
    )


@seeded
@given(batches_of_predictions() | st.builds(hardest_predictions))
def test_predictions_have_the_reference_bytes(batch):
    """Byte for byte, in Avro and in JSON."""
    records = [batch.record(row) for row in range(len(batch.ids))]
    assert avro_predictions(batch, PREDICTION.prefix) == [encode_prediction(r) for r in records]
    assert json_predictions(batch) == [encode_prediction(r, "json") for r in records]


def test_no_kernel_reaches_outside_its_arrays():
    """Uncompiled, every index is checked."""
    code = """
from tests.write.test_compiled_writer import *
worst = hardest_predictions()
assert len(avro_predictions(worst, PREDICTION.prefix)) == len(json_predictions(worst)) == 2
"""
    in_fresh_process(code, NUMBA_DISABLE_JIT="1")
