"""`bodl inspect SOURCE`, and the same warnings from `bodl evaluate`."""

import csv
import json
import random
import shlex
from datetime import UTC, datetime

import pytest

from bodl.inspection.report import fewest_models
from tests.cli.helpers import bodl


def inspected(*arguments):
    outcome = bodl("inspect", *arguments, "--json")
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)


def problems(summary):
    return {warning["problem"]: warning["message"] for warning in summary["warnings"]}


@pytest.fixture
def table(tmp_path):
    def write(make_row, name="table.csv", rows=300):
        rng, path = random.Random(0), tmp_path / name
        records = [make_row(rng, row) for row in range(rows)]
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, records[0])
            writer.writeheader()
            writer.writerows(records)
        return path

    return write


def test_raw_payments_get_their_kinds():
    summary = inspected("payments", "--limit", 3000)
    kinds = ["--time-field", "time", "--entity", "customer,terminal"]
    assert summary["options"] == [*kinds, "--label-delay", "1h"]
    assert "--label-delay 1h" in problems(summary)["label-delay-unknown"]
    told = inspected("payments", "--limit", 3000, "--label-delay", 0)
    assert told["options"] == ["--label-delay", "0", *kinds]
    assert "label-delay-unknown" not in problems(told)
    assert summary["events"] == 3000
    assert summary["command"] == "bodl evaluate payments " + " ".join(summary["options"])


def test_the_suggested_command_runs_and_leaves_nothing_to_warn_of(table):
    def order(rng, row):
        is_bad = rng.random() < 0.3
        return {
            "order no.": f"A-{row}",
            "shop, id [old] code": rng.choice([4711, 1234, 9876]),
            "it's": " ".join(rng.choices(["late", "fine", "very", "the", "box", "so"], k=6)),
            "outcome": "bad" if is_bad else "good",
            "x": "" if row % 4 == 0 else rng.random(),
            "refund": rng.randrange(1, 99) if is_bad else 0,
        }

    path = table(order, "my orders.csv")
    summary = inspected(path, "--label-field", "outcome")
    fields = {field["name"]: field for field in summary["fields"]}
    assert {name: field["option"] for name, field in fields.items()} == {
        "order no.": "--ignore",
        "shop, id [old] code": "--categorical",
        "it's": "--text",
        "x": None,
        "refund": "--ignore",
    }
    assert (fields["x"]["missing"], fields["x"]["distinct"]) == (0.25, 225)
    assert sorted(fields["shop, id [old] code"]["examples"]) == [1234, 4711, 9876]
    assert [field["read_as"] for field in fields.values()][:2] == ["category", "number"]
    last_line = bodl("inspect", path, "--label-field", "outcome").out.splitlines()[-1]
    assert shlex.split(last_line) == ["bodl", "evaluate", str(path), *summary["options"]]

    before = bodl("evaluate", path, "--label-field", "outcome", "--log-format", "json")
    told = {json.loads(line)["event"] for line in before.err.splitlines()}
    assert told == set(problems(summary).values()) and len(told) == 4
    after = bodl(*shlex.split(last_line)[1:])
    assert (after.code, after.err) == (0, "")
    again = inspected(path, *summary["options"])
    assert (again["warnings"], sorted(again["options"])) == ([], sorted(summary["options"]))


def test_a_label_that_is_no_class_is_flagged_with_the_fields_that_could_be(table):
    path = table(
        lambda rng, _: {"x": rng.random(), "sold": rng.choice("yn"), "label": rng.random()}
    )
    summary = inspected(path)
    sentence = problems(summary)["label-not-a-class"]
    assert summary["options"] == ["--regression"] and summary["config"] == "regression = true\n"
    told = inspected(path, "--regression")
    assert (told["options"], told["warnings"]) == (["--regression"], [])
    assert inspected(table(lambda _, row: {"x": row % 7, "label": f"a{row}"}))["command"] is None
    assert "a quantity" in sentence and "Fields with few values: 'sold'" in sentence


def test_positive_labels_alone_get_a_timeout_label(table):
    path = table(lambda rng, row: {"x": rng.random(), "label": "" if row % 10 else "true"})
    assert inspected(path)["options"] == ["--timeout-label", "false"]
    told = inspected(path, "--timeout-label", "ok")
    assert (told["options"], told["warnings"]) == (["--timeout-label", "ok"], [])


@pytest.mark.parametrize(
    ("column", "filled", "others", "timing"),
    [
        ("label_time", "always", "0", "--label-time-field label_time"),
        ("reportedAt", "always", "0", "--label-time-field reportedAt"),
        ("seen", "for frauds", "0", "--label-time-field seen --timeout-label 0"),
        ("seen", "for frauds", "", "--label-time-field seen --timeout-label 0"),
        ("delivery_due", "always", "", "--label-delay 1d --timeout-label 0"),
        ("delivery_due", "always", "0", "--label-delay 1d"),
        ("account_verified", "before", "0", "--label-delay 1d"),
    ],
)
def test_the_command_for_entities_says_when_labels_come(table, column, filled, others, timing):
    def payment(rng, row):
        at, is_fraud = 1_700_000_000 + 3600 * row, rng.random() < 0.2
        then = at + rng.randrange(60, 40_000) * (-500 if filled == "before" else 1)
        is_filled = is_fraud or filled != "for frauds"
        return {
            column: datetime.fromtimestamp(then, UTC).isoformat() if is_filled else "",
            "time": at,
            "card": f"c{rng.randrange(60)}",
            "amount": rng.random(),
            "label": "1" if is_fraud else others,
        }

    summary = inspected(path := table(payment, rows=600))
    options = dict(zip(summary["options"][::2], summary["options"][1::2], strict=True))
    timeout_s = "43200" if filled == "for frauds" else None if others else "172800"
    assert options.pop("--label-timeout-s", None) == timeout_s
    assert " ".join(map(" ".join, options.items())).replace(" --entity card", "") == (
        f"--time-field time {timing}"
    )
    done = bodl("evaluate", path, *summary["options"], "--json")
    assert done.code == 0, done.err
    assert json.loads(done.out)["scored"] > 540
    assert sorted(inspected(path, *summary["options"])["options"]) == sorted(summary["options"])
    if "--label-time-field" in options:  # With a delay in its place, it must not be a feature.
        assert inspected(path, "--label-delay", 5)["command"].count(f"--ignore {column}") == 1


def test_a_delay_is_in_rows_without_a_time_and_absent_if_labels_come_apart(tmp_path):
    events = [{"id": n, "features": {"card": f"c{n % 50}", "x": n % 7 / 3}} for n in range(300)]
    labels = [{"id": n, "label": n % 11 % 2} for n in range(300)]
    inside = [event | label for event, label in zip(events, labels, strict=True)]
    for records, delay in ((inside, ["--label-delay", "10"]), (events + labels, [])):
        (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, records)))
        assert inspected(path)["options"] == ["--entity", "card", *delay]


def test_times_out_of_order_stay_quantities(table):
    path = table(lambda rng, _: {"when": f"2024-05-{rng.randrange(1, 29):02}", "label": "a"})
    summary = inspected(path)
    assert (summary["options"], summary["fields"][0]["looks_like"]) == ([], "date")


def test_a_streams_text_is_shown_and_not_obeyed(table):
    path = table(lambda _, row: {"[red]\x1b[2J_id": row % 9, "t": "[/b]\x1b[1m", "label": row % 2})
    outcome = bodl("inspect", path)
    assert outcome.code == 0 and "\x1b" not in outcome.out and "[/b]" in outcome.out


def test_it_needs_one_thing_to_inspect():
    assert "--events-topic" in bodl("inspect").err
    assert bodl("inspect", "payments", "--events-topic", "t").code == 2


@pytest.mark.parametrize(
    ("rate", "events", "labels", "models"),
    [
        (100, 12, None, 1),
        (100, 12, 5, 1),
        (40_000, 12, None, 6),
        (15_000, 12, 9, 3),
        (1e6, 4, 4, 4),
    ],
)
def test_the_fewest_models_that_carry_the_rate(rate, events, labels, models):
    assert fewest_models(rate, 4, events, labels) == models
