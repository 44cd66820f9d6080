"""`inspect` finds entities and the labels' times by their values, under names that say nothing."""

import json
import random
from datetime import UTC, datetime

import pytest

from bodl.inspection.observation import Observation
from bodl.inspection.report import Report
from bodl.read.settings import FieldKinds, FieldMapping, Limits
from tests.cli.helpers import bodl

ROWS, START, HOUR, DAY = 2500, 1_700_000_000, 3600, 86_400
SYLLABLES = [first + second for first in "bdklmnrst" for second in "aeiou"]


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def names(rng, count, words=2):
    return [
        " ".join("".join(rng.choices(SYLLABLES, k=3)).title() for _ in range(words))
        for _ in range(count)
    ]


def popular(rng, members):
    """Draws from members that each have a popularity of their own."""
    pool = rng.choices(members, [rng.expovariate(1) for _ in members], k=20 * len(members))
    return lambda: rng.choice(pool)


def records(make_row, rng):
    for row in range(ROWS):
        at, label = START + row * HOUR + rng.randrange(HOUR), int(rng.random() < 0.3)
        own = make_row(row=row, at=at, label=label)
        yield own | {"c0": iso(at), "x": rng.random(), "label": label}


@pytest.fixture
def rng():
    return random.Random(0)


@pytest.fixture
def advice(tmp_path, rng):
    def inspect(make_row, *given):
        path = tmp_path / "rows.jsonl"
        path.write_text("\n".join(map(json.dumps, records(make_row, rng))))
        outcome = bodl("inspect", path, *given, "--json")
        assert outcome.code == 0, outcome.err
        words = json.loads(outcome.out)["options"]
        options = dict(zip(words[::2], words[1::2], strict=True))
        assert options.pop("--time-field") == "c0"
        if "--entity" in options:  # The command must run.
            done = bodl("evaluate", path, *words, "--limit", 100)
            assert done.code == 0, done.err
        options.pop("--label-delay", None)
        return options

    return inspect


@pytest.mark.parametrize("count", [20, 200])
def test_two_sides_share_their_names_and_the_host_stays_out(advice, rng, count):
    team = popular(rng, names(rng, count))

    def match(**_):
        home = team()
        return {"c1": home, "c2": team(), "c3": home if rng.random() < 0.8 else team()}

    options = advice(match)
    assert options["--same-entity"] == options["--entity"][:5] == "c1,c2"


def test_numbered_ids_are_shared_only_if_the_same_ones_are_busy(advice, rng):
    member, till = popular(rng, range(600)), popular(rng, range(600))
    options = advice(lambda **_: {"a_id": member(), "b_id": member(), "c_id": till()})
    assert options == {"--entity": "a_id,b_id,c_id", "--same-entity": "a_id,b_id"}


def test_evenly_drawn_ids_are_shared_if_their_names_agree(advice, rng):
    fields = "from_account", "to_account", "terminal"
    options = advice(lambda **_: {name: rng.randrange(300) for name in fields})
    assert options["--same-entity"] == "from_account,to_account"


def test_a_number_that_settles_other_fields_is_an_id_and_they_are_not(advice, rng):
    ids = rng.sample(range(50, 90_000), 500)
    about = {
        it: (place, rng.randrange(9000)) for it, place in zip(ids, names(rng, 500, 3), strict=True)
    }

    def visit(**_):
        shop = rng.choice(ids)
        return {"address": about[shop][0], "c1": about[shop][1], "c2": shop}

    assert advice(visit) == {"--entity": "c2", "--text": "address", "--numeric": "c1"}


def test_a_quantity_that_settles_its_tax_and_its_band_is_no_id(advice, rng):
    def sale(**_):
        cents = int(rng.lognormvariate(5, 0.5))
        return {"c1": cents, "c2": cents * 0.2, "c3": f"band {cents // 50}"}

    assert advice(sale) == {}


def test_the_number_of_a_batch_is_an_entity_and_a_slow_reading_is_not(advice, rng):
    def run(row, **_):
        return {"c1": row // 9, "c2": abs(row // 3 % 240 - 120)}

    assert advice(run) == {"--entity": "c1"}


def test_sentences_that_recur_stay_text(advice, rng):
    sentences = [it.lower() for it in names(rng, 600, 5)]
    assert advice(lambda **_: {"c1": rng.choice(sentences)}) == {"--text": "c1"}


def test_an_id_that_means_something_only_within_another_is_joined_to_it(advice, rng):
    def payment(**_):
        shop, user = rng.randrange(10), rng.randrange(60)
        born = random.Random(100 * shop + user).uniform(1940, 2005)
        return {"shop": shop, "user": user, "device": rng.randrange(200), "c1": born}

    assert "shop+user" in advice(payment)["--entity"].split(",")


def test_the_positions_of_a_list_take_no_entitys_place(advice, rng):
    sku, member = popular(rng, range(1000, 1400)), popular(rng, [f"u{n}" for n in range(400)])

    def order(**_):
        return {"basket": [{"sku": sku()} for _ in range(rng.randrange(1, 11))], "c1": member()}

    assert advice(order) == {"--entity": "c1", "--categorical": "basket.*.sku"}


def test_a_later_time_is_the_labels_whatever_its_name_and_place(advice, rng):
    def booking(at, label, **_):
        return {"c1": iso(at + rng.randrange(DAY, (3 if label else 9) * DAY))}

    assert advice(booking) == {"--label-time-field": "c1"}
    assert advice(booking, "--label-delay", "1d") == {"--ignore": "c1"}
    assert advice(booking, "--numeric", "c1") == {"--numeric": "c1"}


def test_only_times_that_can_be_known_at_the_event_stay_features(advice, rng):
    def ticket(at, **_):
        wait = rng.randrange(HOUR, 5 * DAY)
        later = {"label_time": wait, "done": wait // 2, "visit": rng.randrange(HOUR, 5 * DAY)}
        later |= {"due": 6 * DAY, "stored": rng.randrange(5), "opened": -rng.randrange(DAY)}
        return {name: iso(at + delay) for name, delay in later.items()}

    expected = {"--label-time-field": "label_time", "--ignore": "done"}
    assert advice(ticket) == expected
    assert advice(ticket, "--label-time-field", "label_time", "--time-field", "c0") == expected


def test_a_class_that_always_comes_last_is_the_timeout_label(advice, rng):
    def sale(at, label, **_):
        return {"c1": iso(at + (rng.randrange(30 * DAY) if label else 30 * DAY))}

    timing = {"--label-timeout-s": str(31 * DAY), "--timeout-label": "0"}
    assert advice(sale) == {"--label-time-field": "c1", **timing}


@pytest.mark.parametrize(
    "spelled",
    [lambda at: at // DAY, lambda at: int(iso(at)[:10].replace("-", ""))],
    ids=["days", "digits"],
)
def test_a_labels_time_in_days_or_digits_is_read_as_a_date(advice, rng, spelled):
    def ticket(at, **_):
        return {"label_time": spelled(at + rng.randrange(DAY, 5 * DAY))}

    assert advice(ticket) == {"--label-time-field": "label_time"}


def test_a_quantity_above_a_clock_of_elapsed_seconds_is_no_time(rng):
    observation = Observation(FieldMapping(), FieldKinds(), Limits(), ROWS)
    for row in range(ROWS):
        observation.add({"time": 60 * row, "c1": rng.uniform(2e5, 1e6), "label": row % 3})
    assert Report(observation, ()).options == ["--time-field", "time"]


@pytest.mark.parametrize("holds_label", [True, False])
def test_on_a_topic_a_later_time_is_ignored_if_events_come_with_their_labels(rng, holds_label):
    """An event that comes before its label can only hold what was known by then."""
    observation = Observation(FieldMapping(), FieldKinds(), Limits(), ROWS)
    for record in records(lambda at, **_: {"c1": at + rng.randrange(HOUR, DAY)}, rng):
        observation.add(record if holds_label else record | {"label": None})
    report = Report(observation, ())
    assert report.options == ["--time-field", "c0", *["--ignore", "c1"] * holds_label]
    assert bool(report.warnings["time-after-event"]) == holds_label
