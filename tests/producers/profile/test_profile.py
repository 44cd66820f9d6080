"""Fields are told apart by their values, and names only help."""

import base64
import random
import uuid

import pytest

from bodl_producers.profile.findings import examine, warnings_of
from bodl_producers.profile.guess import GuessedKind
from bodl_producers.profile.keys import follows_key
from bodl_producers.profile.leaks import Leak
from bodl_producers.profile.names import Hint, hint_of
from bodl_producers.profile.sample import MOST_FIELDS, Sample

ROWS = 4000
START = 1_700_000_000
WORDS = "the order came late and broken but support was lovely so thanks again".split()  # noqa: SIM905


def findings_of(columns, labels=None):
    sample = Sample(10**6, 10**7)
    for row, values in enumerate(zip(*columns.values(), strict=True)):
        sample.add_event(str(row), zip(columns, values, strict=True), labels and labels[row])
    return {finding.name: finding for finding in examine(sample)}


def drawn(rng, population):
    """Each member has a popularity of its own."""
    return rng.choices(population, [rng.expovariate(1) for _ in population], k=ROWS)


def each(make):
    return lambda rng: [make(rng, row) for row in range(ROWS)]


def iso(seconds):
    return f"2024-05-{1 + seconds // 86_400:02}T{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}Z"


def connect_decimal(cents):
    return base64.b64encode(cents.to_bytes(cents.bit_length() // 8 + 1)).decode()


NAMELESS = {
    "ids from 0": (GuessedKind.ENTITY, lambda rng: drawn(rng, range(1000))),
    "ids from 70000": (GuessedKind.ENTITY, lambda rng: drawn(rng, range(70_000, 70_600))),
    "card numbers": (
        GuessedKind.ENTITY,
        lambda rng: drawn(rng, rng.sample(range(10**15, 10**16), 500)),
    ),
    "64-bit hashes": (
        GuessedKind.ENTITY,
        lambda rng: drawn(rng, [rng.getrandbits(63) for _ in range(900)]),
    ),
    "text ids": (GuessedKind.ENTITY, lambda rng: drawn(rng, [f"u{n}" for n in range(900)])),
    "four-digit codes": (
        GuessedKind.CODE,
        lambda rng: drawn(rng, rng.sample(range(1000, 9999), 30)),
    ),
    "row numbers": (GuessedKind.ROW_ID, each(lambda rng, row: row + 17)),
    "uuids": (GuessedKind.ROW_ID, each(lambda rng, row: str(uuid.UUID(int=rng.getrandbits(128))))),
    "counts": (GuessedKind.NUMBER, each(lambda rng, row: int(rng.expovariate(0.2)))),
    "pixels": (
        GuessedKind.NUMBER,
        each(lambda rng, row: rng.choice([0, 0, 255, rng.randrange(256)])),
    ),
    "even draws": (GuessedKind.NUMBER, each(lambda rng, row: rng.randrange(1000))),
    "cents": (GuessedKind.NUMBER, each(lambda rng, row: int(rng.lognormvariate(8, 1)))),
    "list prices": (GuessedKind.NUMBER, lambda rng: drawn(rng, range(1099, 9999, 100))),
    "timetable": (GuessedKind.NUMBER, lambda rng: drawn(rng, range(0, 2400, 5))),
    "years": (GuessedKind.NUMBER, lambda rng: drawn(rng, range(1950, 2020))),
    "huge sizes": (GuessedKind.NUMBER, each(lambda rng, row: int(rng.lognormvariate(24, 2)))),
    "seconds": (GuessedKind.TIME, each(lambda rng, row: START + 7 * row)),
    "jittered ms": (
        GuessedKind.TIME,
        each(lambda rng, row: (START + row + rng.gauss(0, 20)) * 1000),
    ),
    "iso times": (GuessedKind.TIME, each(lambda rng, row: iso(row * 100))),
    "unordered times": (GuessedKind.DATE, each(lambda rng, row: START + rng.randrange(10**7))),
    "sentences": (GuessedKind.TEXT, each(lambda rng, row: " ".join(rng.choices(WORDS, k=6)))),
    "japanese": (
        GuessedKind.TEXT,
        each(lambda rng, row: "".join(rng.choices("注文が遅れて届いた", k=12))),
    ),
    "set phrases": (
        GuessedKind.CATEGORY,
        lambda rng: drawn(rng, [f"card was declined {n}" for n in "abc"]),
    ),
    "postal codes": (
        GuessedKind.CATEGORY,
        lambda rng: drawn(rng, [f"{n:05}" for n in range(0, 9000, 99)]),
    ),
    "amounts as text": (GuessedKind.NUMBER, each(lambda rng, row: f"{rng.uniform(0, 99):.2f}")),
    "counts as text": (GuessedKind.NUMBER, each(lambda rng, row: str(int(rng.expovariate(0.05))))),
    "decimals": (
        GuessedKind.BASE64_DECIMAL,
        each(lambda rng, row: connect_decimal(rng.randrange(30_000))),
    ),
    "nothing": (GuessedKind.EMPTY, each(lambda rng, row: rng.choice([None, float("nan")]))),
}


@pytest.mark.parametrize("case", NAMELESS)
def test_values_alone_tell_the_kind(case):
    kind, make = NAMELESS[case]
    for seed in range(3):
        assert findings_of({"c1": make(random.Random(seed))})["c1"].kind is kind


def test_a_name_decides_where_the_values_cannot():
    """A sample meets each of many terminals once or twice, just as it would an even quantity."""
    rng = random.Random(0)
    many = [rng.randrange(10_000) for _ in range(ROWS)]
    few = [rng.randrange(12) for _ in range(ROWS)]
    found = findings_of({"terminal": many, "level": many, "shop_id": few, "num_cards": few})
    assert [it.kind for it in found.values()] == [
        GuessedKind.ENTITY,
        GuessedKind.NUMBER,
        GuessedKind.CODE,
        GuessedKind.NUMBER,
    ]


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("order.customerID", Hint.ENTITY),
        ("userid", Hint.ENTITY),
        ("customer_age", Hint.QUANTITY),
        ("items_per_user", Hint.QUANTITY),
        ("price_code", Hint.CODE),
        ("created_at", Hint.TIME),
        ("ts_ms", Hint.TIME),
        ("latency_ms", Hint.QUANTITY),
        ("heat_index", Hint.NONE),
        ("paid", Hint.NONE),
        ("sensor_3", Hint.NONE),
        ("unix_seconds", Hint.TIME),
        ("金額", Hint.NONE),
    ],
)
def test_names_hint(name, hint):
    assert hint_of(name) is hint


def test_labels_show_whether_small_numbers_have_an_order():
    rng = random.Random(0)
    values = [rng.randrange(20) for _ in range(ROWS)]
    risks = [rng.random() for _ in range(20)]
    for kind, risk_of in ((GuessedKind.CODE, risks), (GuessedKind.NUMBER, sorted(risks))):
        labels = [str(rng.random() < risk_of[value]) for value in values]
        assert findings_of({"c1": values}, labels)["c1"].kind is kind


def test_fields_that_give_the_label_away():
    rng = random.Random(0)
    frauds = [rng.random() < 0.03 for _ in range(ROWS)]
    columns = {
        "status": ["refunded" if fraud else "paid" for fraud in frauds],
        "refund": [rng.uniform(1, 9) if fraud else 0.0 for fraud in frauds],
        "case": [f"c{rng.random()}" if fraud else None for fraud in frauds],
        "verdict": [fraud + rng.gauss(0, 0.05) for fraud in frauds],
        "strong": [2 * fraud + rng.gauss(0, 1) for fraud in frauds],
        "unique": [f"{rng.random()}x" for _ in frauds],
        "flat": [1] * ROWS,
    }
    found = findings_of(columns, list(map(str, frauds)))
    assert {name: it.leak for name, it in found.items() if it.leak} == {
        "status": Leak.RESTATES,
        "refund": Leak.RESTATES,
        "case": Leak.RESTATES,
        "verdict": Leak.DECIDES,
    }


def test_a_drifting_field_does_not_give_away_labels_that_come_in_runs():
    rng = random.Random(0)
    columns = {"drift": [row / 7 for row in range(ROWS)], "x": [rng.random() for _ in range(ROWS)]}
    labels = ["a" if row < ROWS / 2 else "b" for row in range(ROWS)]
    assert not any(it.leak for it in findings_of(columns, labels).values())


@pytest.mark.parametrize("spelling", ["${:,.2f}", "{:.3f} kg", "ref/{}", "{:.0f}-x y"])
def test_any_category_that_hardly_repeats_earns_a_warning(spelling):
    rng = random.Random(0)
    found = findings_of({"c1": [spelling.format(rng.uniform(0, 1e6)) for _ in range(300)]})
    (sentence,) = warnings_of(list(found.values())).values()
    assert "'c1'" in sentence


def test_a_sample_is_bounded():
    sample = Sample(10**6, 20_000)
    while sample.rows_left:
        sample.add_event("", [(f"k{sample.rows}", "x" * 100)], None)
    assert sample.rows <= 10_000 and len(sample.columns) == MOST_FIELDS
    sample = Sample(2, 100)
    for end in "ab":
        sample.add_event("", [("long", "y" * 10**5 + end)], None)
    first, second = sample.columns["long"].values
    assert first != second and len(first) < 400


def test_an_entity_follows_a_key_however_that_is_encoded():
    ids = [str(n % 40) for n in range(100)]
    assert follows_key([(it, int(it).to_bytes(4)) for it in ids])
    assert follows_key([(str(n), b'{"customer": %d}' % n) for n in range(100)])
    assert follows_key([(it, b"payment-%d" % n) for n, it in enumerate(ids)]) is False
    assert follows_key([(it, None) for it in ids]) is False
