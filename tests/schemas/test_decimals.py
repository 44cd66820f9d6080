"""Decimals that came without a schema are told from other text."""

import base64
import random
import string

import pytest

from bodl_schemas.decimals import about_base64_decimals
from tests.read.codec.helpers import in_base64


def sample(make):
    rng = random.Random(1)
    return [make(rng) for _ in range(50)]


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: in_base64(rng.randrange(100)),
        lambda rng: in_base64(rng.randrange(-100_000, 100_000)),
        lambda rng: in_base64(rng.randrange(40_000, 8_000_000)),
        lambda rng: in_base64(rng.randrange(10**24)),
        lambda rng: rng.choice([None, {"scale": 2, "value": in_base64(rng.randrange(9999))}]),
    ],
    ids=["small", "signed", "unpadded", "huge", "variable-scale"],
)
def test_decimals_are_named_with_the_remedy(make):
    sentence = about_base64_decimals("amount", sample(make))
    assert "'amount'" in sentence and "decimal.format=NUMERIC" in sentence


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: rng.choice(["Rome", "Oslo", "Bern", "Lima", "Kyiv", "Riga"]),
        lambda rng: "".join(rng.choices(string.ascii_uppercase, k=4)),
        lambda rng: str(rng.randrange(1000, 9999)),
        lambda rng: rng.randbytes(4).hex(),
        lambda rng: base64.b64encode(b"\x55" + rng.randbytes(20)).decode(),
        lambda rng: base64.b64encode(bytes([rng.randrange(1, 255)]) + rng.randbytes(15)).decode(),
        lambda rng: base64.b64encode(b"user%d" % rng.randrange(99)).decode(),
        lambda rng: rng.random(),
        lambda rng: None,
    ],
    ids=["words", "codes", "digits", "hex", "digests", "tokens", "text", "numbers", "nulls"],
)
def test_other_values_are_not(make):
    assert about_base64_decimals("x", sample(make)) is None
