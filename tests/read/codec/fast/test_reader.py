"""In bodl's own layout, the compiled reader gives what the plain one gives, or declines."""

import json
import random
import struct
from decimal import Decimal, localcontext

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from bodl_schemas import FORMATS, encode_event, encode_label
from bodl_schemas.fields import WORDS
from tests.read.codec.fast.helpers import assert_matches_reference, fast

seeded = hypothesis_settings(derandomize=True, deadline=None, max_examples=60, database=None)

texts = st.text(max_size=6) | st.sampled_from(["x", "y", "1", "1.0", "é", "a.b", "id", "label"])
scalars = st.none() | st.booleans() | st.floats() | st.integers() | texts
features = (
    st.none() | st.dictionaries(texts, scalars, max_size=5) | st.lists(st.floats(), max_size=5)
)
events = st.fixed_dictionaries(
    {}, optional={"id": st.none() | texts, "features": features, "label": st.none() | texts}
)
loose_events = st.fixed_dictionaries(
    {}, optional={"id": scalars, "features": features | scalars, "label": scalars, "at": scalars}
)
encoded = st.one_of(
    st.builds(encode_event, events, st.sampled_from(FORMATS)),
    st.builds(encode_label, st.fixed_dictionaries({"id": texts, "label": texts})),
    st.builds(
        lambda event, indent: json.dumps(event, indent=indent, ensure_ascii=False).encode(),
        loose_events,
        st.sampled_from([None, 1]),
    ),
)

ORDINARY = [
    *(
        encode_event(event, format)
        for format in FORMATS
        for event in (
            {
                "id": "e1",
                "features": {"a": 1.5, "é": "東京😀", "c": True, "d": None},
                "label": "up",
            },
            {"features": [0.1, -2e-7, 12345.678901234567], "label": 1},
            {"id": "e2", "features": {}},
            {"id": "e3", "label": "down"},
        )
    ),
    encode_label({"id": "e4", "label": "up"}),
    b' { "label" : 1.0 , "at": 17, "features" : { "a" : -0 , "b" : 1E+2 } , "id" : 7 }\n',
    b'{"id":-5,"label":false}',
]


def mutants(seed, count):
    rng = random.Random(seed)
    telling = b'\x00\x01\x02\x04\x06\x7f\x80\xc0\xed\xf4\xff"\\{}[],:.-+eE019 nt'
    for _ in range(count):
        value = bytearray(rng.choice(ORDINARY))
        for _ in range(rng.choice([1, 1, 2, 4])):
            at = rng.randrange(len(value) + 1)
            donor = rng.choice(ORDINARY)
            start = rng.randrange(len(donor))
            insert = rng.choice(
                [b"", rng.randbytes(1), bytes([rng.choice(telling)]), donor[start : start + 9]]
            )
            value[at : at + rng.choice([0, 1, 1, 1, 3, 999])] = insert
        yield bytes(value)


def test_ordinary_records_take_the_compiled_path():
    """Otherwise the comparisons below would hold the reference against itself."""
    assert fast(ORDINARY).declined == []
    assert (
        fast([encode_event({"features": [1.0] * 784}, format) for format in FORMATS]).declined == []
    )
    assert_matches_reference(ORDINARY)


@seeded
@given(st.lists(st.tuples(encoded, st.booleans()), max_size=8), st.sampled_from([2, 100]))
def test_any_batch_reads_as_the_reference_reads_it(records, max_features):
    """Values, keys, names, ids, labels and rejections all agree, on either topic."""
    values, is_label = [value for value, _ in records], [flag for _, flag in records]
    assert_matches_reference(values, is_label, max_features=max_features)


@pytest.mark.parametrize("literal", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_words_for_booleans_and_missing_values_read_as_the_reference_reads_them(format, literal):
    """As features, as an event's label and as a label alone, and on the compiled path."""
    words = [spell(word) for word in WORDS for spell in (str.lower, str.upper, str.title)]
    words += ["NA", "truer", "tru", "N\x0fA", "\x03n/a", "01234", "xxxxxxxxtrue"]
    events = [{"id": word, "features": {"a": word, "b": 2}, "label": word} for word in words]
    values = [encode_event(event, format) for event in events]
    assert fast(values).declined == []
    alone = [encode_event({"id": "1", "label": word}, format) for word in words]
    others = [b'{"features":{"a":1},"Label":"x","ID":2}', b'{"features":{"":1,"Label":2}}']
    others += [b'{"features":null,"id":"1","label":"x","LABEL":2,"":3}']
    assert_matches_reference(values + alone + others, literal=literal)


def test_damaged_records_read_as_the_reference_reads_them():
    """Mutants are rejected or read alike, and never disturb their neighbours in the batch."""
    values = list(mutants(seed=1, count=12_000))
    assert 500 < len(values) - len(fast(values).declined) < 11_000
    assert_matches_reference(values)


@pytest.mark.parametrize(
    "value",
    [
        b'{"features":{"a":1,"a":2}}',
        b'{"features":{"a":"x","a":null}}',
        b'{"features":{"a":1},"features":null,"id":"1","label":"x"}',
        b'{"features":{"a":1},"features.b":2}',
        b'{"features":{"a":1},"label.x":2}',
        b'{"features":[1,null,"x",true]}',
        b'{"features":[],"price":2}',
        b'{"features":["wifi"],"price":2}',
        b'{"features":null,"price":2,"label":"x"}',
        b'{"features":null,"at":2,"id":"1","label":"x"}',
        b'{"id":"1","label":"x","a":1}',
        b'{"features":{},"label":-0,"id":-0.0}',
        b'{"features":{},"label":9007199254740993.0,"id":1e2}',
        b'{"features":{"a":1,}}',
        b'{"features":{"a":"\xed\xa0\x80"}}',
        b'{"features":{"a":"\xe0\x80\x80"}}',
        b'{"features":{"a":1}}\x00',
        b'{"features":{"%s":1}}' % (b"n" * 1020),
        encode_event({"features": [0.5] * 9000}),
        encode_event({"features": {}, "id": "a\0b"}),
    ],
    ids=lambda value: repr(value[:50]),
)
def test_oddities_read_as_the_reference_reads_them(value):
    """Each of these would tempt a hand-written reader into another answer."""
    assert_matches_reference([ORDINARY[0], value, ORDINARY[1]])


def number_texts(rng):
    yield repr(struct.unpack("d", struct.pack("Q", rng.randrange(0x7FF << 52)))[0])
    yield repr(rng.gauss(0, 1))
    yield repr(float(np.float32(rng.random())))
    yield f"{rng.uniform(-1e6, 1e6):.{rng.randrange(12)}f}"
    yield f"{rng.randrange(10**19)}e{rng.randrange(-350, 320)}"
    yield str(rng.randrange(-(10**19), 10**19))
    # As near to halfway between two doubles as 19 digits can come, and exactly halfway.
    low = rng.random() * 10.0 ** rng.randrange(-30, 30)
    with localcontext(prec=19):
        yield str((Decimal(low) + Decimal(np.nextafter(low, np.inf))) / 2)
    yield f"{rng.randrange(2**52, 2**53)}.5"
    with localcontext(prec=25):
        yield str((Decimal(low) + Decimal(np.nextafter(low, np.inf))) / 2)
    yield str(Decimal(low))  # Every digit that the double has.
    yield f"{rng.random():.30f}"
    yield str(rng.randrange(10 ** rng.randrange(20, 60)))
    yield repr(rng.randrange(1, 2 ** rng.randrange(1, 53)) * 5e-324)


def test_numbers_are_the_nearest_double():
    """Every number that the kernel accepts has the bits that Python and msgspec give it."""
    rng = random.Random(3)
    numbers = [text for _ in range(5_000) for text in number_texts(rng)]
    inputs, declined, *_ = fast([b'{"features":[%s]}' % text.encode() for text in numbers])
    accepted = np.delete(np.array(numbers), declined).tolist()
    assert len(accepted) > 0.82 * len(numbers)
    assert inputs.features.values.tolist() == [float(text) for text in accepted]
    finite = [text for text in accepted if float(text) < np.inf]
    assert [float(msgspec.json.decode(text)) for text in finite] == list(map(float, finite))
