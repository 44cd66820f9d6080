"""Text becomes few tokens, in any script, exactly as a plain tokenizer makes them."""

import itertools
import math
import random
import unicodedata

import numpy as np
import pytest

from bodl import BODL, BodlError
from bodl.core.features.text import MOST_TOKENS, with_tokens
from bodl.read.batch import features_from_rows, is_token
from bodl.read.kinds import MOST_CHARACTERS, normalised

_UNSPACED = [
    (0xE00, 0x109F),
    (0x1780, 0x17FF),
    (0x3000, 0x9FFF),
    (0xAC00, 0xD7AF),
    (0xF900, 0xFAFF),
]


def plain_type(character):
    code, category = ord(character), unicodedata.category(character)
    is_letter = category[0] in "LM"
    if code >= 0x20000 or (is_letter and any(low <= code <= high for low, high in _UNSPACED)):
        return "unspaced"
    if is_letter or category == "Nd":
        return "word"
    return "space" if category[0] == "Z" or category == "Cc" else "symbol"


def plain_tokens(text, share):
    """The word behind each token, by what tells the token from others."""
    words, pieces = [], []
    for kind, group in itertools.groupby(text, plain_type):
        run = "".join(group)
        if kind == "symbol":
            words += run
        elif kind == "unspaced":
            words += [run[at : at + size] for at in range(len(run)) for size in (1, 2)]
        elif kind == "word":
            words.append(run)
            digits = sum(map(str.isdecimal, run))
            pieces += [(("shape", min(digits, 20), digits < len(run)), run)] * (digits > 0)
            pieces += [(("prefix", run[:4]), run)] * (len(run) >= 4)
            pieces += [(("suffix", run[-4:]), run)] * (len(run) >= 7)
    tokens = {("word", word): word for word in list(dict.fromkeys(words))[: share - 1]}
    if tokens:
        tokens["length", len(tokens).bit_length()] = ""
    for piece, word in pieces:
        if len(tokens) < share // 2:
            tokens.setdefault(piece, word)
    return tokens


def tokenized(records, own=None):
    texts = features_from_rows({name: normalised(it[name]) for name in it} for it in records)
    return with_tokens(features_from_rows(own or [{}] * len(records)), texts)


def entries(features, row=0):
    """Each as (key, value, field, word)."""
    text, found = features.text.tobytes(), []
    for at in range(*features.starts[row : row + 2]):
        spans = features.spans[at].reshape(2, 2)
        names = (text[start:end].decode(errors="surrogatepass") for start, end in spans)
        found.append((int(features.keys[at]), float(features.values[at]), *names))
    return found


def keys_of(text):
    return set(tokenized([{"text": text}]).keys.tolist())


def test_it_gives_the_tokens_of_its_plain_twin():
    """A token has the same key in every record, and no other token has that key."""
    rng = random.Random(0)
    alphabets = [
        "ab ",
        "abcde1234 .",
        "aé\u0301ß٣я\t\0£",
        "中文かกั한𠀀 a",
        "😀\ud800\U0001faff a\u200d",
    ]

    def text():
        letters = rng.choice([*alphabets, "".join(alphabets), "".join(map(chr, range(0, 900, 3)))])
        return "".join(rng.choices(letters, k=rng.choice([0, 1, 5, 40, 1500])))

    records = [{name: text() for name in "xyz"[: rng.randrange(4)]} for _ in range(150)]
    features = tokenized(records, [{"n": row} for row in range(len(records))])
    pairs = set()
    for row, record in enumerate(records):
        own, *found = entries(features, row)
        expected = []
        for name, value in record.items():
            tokens = plain_tokens(normalised(value), MOST_TOKENS // len(record))
            size = 1 / math.sqrt(len(record) * max(len(tokens), 1))
            expected += [((name, token), -size, name, word) for token, word in tokens.items()]
        assert own[1:] == (row, "n", "")
        assert [each[1:] for each in found] == [each[1:] for each in expected]
        pairs |= {(one[0], other[0]) for one, other in zip(found, expected, strict=True)}
    assert len(pairs) == len(dict(pairs)) == len({token for _, token in pairs}) > 1000


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Win £100!", ["win", "£", "100", "!"]),
        ("Crème brûlée", ["crème", "brûlée"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
        ("免费领。ok", ["免", "免费", "费", "费领", "领", "。", "ok"]),
        ("hi👍😀👍", ["hi", "👍", "😀"]),
        ("cut\ud83d", ["cut", "\ud83d"]),
        (" \n\0", []),
    ],
    ids=range(7),
)
def test_words_are_found_in_any_script(text, words):
    found = [word for *_, word in entries(tokenized([{"text": text}]))]
    assert list(itertools.takewhile(bool, found)) == words


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("CAFÉ", "cafe\u0301"),
        ("Straße", "STRASSE"),
        ("\uff26\uff32\uff25\uff25", "fr\u200bee"),
        ("a  b\r\n", "a\u00a0b"),
        ("❤\ufe0f", "❤"),
    ],
)
def test_spellings_of_one_text_give_the_same_tokens(one, other):
    assert keys_of(one) == keys_of(other) != keys_of("something else")


def test_keys_are_those_that_stored_models_hold():
    assert sorted(keys_of("Winning 50")) == [
        819660479860451943,
        2214694498053706115,
        14580545387021878069,
        14657093239632258311,
        15095303338874557945,
        15709388700851536549,
    ]


@pytest.mark.parametrize("fields", [1, 3, 100, 1000])
def test_a_record_has_a_bounded_number_of_tokens(fields):
    text = " ".join(f"word{number}" for number in range(5000 // fields))
    features = tokenized([{str(field): text for field in range(fields)}])
    assert MOST_TOKENS // 2 < len(set(features.keys.tolist())) == len(features.keys) <= MOST_TOKENS
    assert all(map(is_token, features.keys, features.values))
    assert np.sum(features.values**2) == pytest.approx(1)


def test_the_end_of_a_huge_text_is_not_read():
    assert keys_of("a" * MOST_CHARACTERS + " more") == keys_of("a" * 2 * MOST_CHARACTERS)


def reviews(count):
    """One stem tells the class, and it seldom has the same ending twice. The first is long."""
    rng = random.Random(0)
    labels = rng.choices(["good", "poor", "fake"], k=count)
    records = []
    for label in labels:
        words = [f"w{rng.randrange(300)}" for _ in range(15 if records else 150)]
        words.append(label + "".join(rng.choices("abcdefgh", k=6)))
        records.append({"body": " ".join(words), "stars": rng.random()})
    return records, labels


def test_a_model_learns_from_pieces_of_words_and_gives_them_no_input():
    """Nor do the tokens make the record count as wide, which would cost the number its bins."""
    records, labels = reviews(1500)
    model, without = BODL(text=["body"]), BODL()
    predicted = model.test_then_train(records, labels)
    without.learn_many([{"stars": record["stars"]} for record in records], labels)
    assert (np.array(predicted) == labels)[1000:].mean() > 0.95
    assert model.network_inputs(records[:1]).shape == without.network_inputs([{}]).shape


def test_a_text_that_is_missing_or_no_string_is_taken():
    model = BODL(text=["body"])
    bodies = [None, "", 42, float("nan"), "yes"] * 40
    model.learn_many([{"body": body} for body in bodies], [str(body == 42) for body in bodies])
    assert model.predict_many([{"body": "42"}, {"body": "yes"}, {}]) == ["True", "False", "False"]


def test_a_preset_that_would_ignore_text_refuses_it():
    with pytest.raises(BodlError, match="'paper' cannot learn from text"):
        BODL("paper", text=["body"])
