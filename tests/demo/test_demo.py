"""The demo ends by itself with a true summary, on any broker, and leaves nothing behind."""

import io
import json
import re
import shlex
import signal
from random import Random

import pytest
from rich.console import Console

from bodl import BODL
from bodl.broker import BrokerUnavailable, fallbacks
from bodl.demo.board import Board
from bodl.demo.views import open_view
from bodl.evaluation import evaluate
from bodl.kafka.runtime.stats import ModelReport, WorkerReport
from bodl_producers import open_source
from tests.cli.helpers import bodl, bodl_process

SOURCE = "recurring:rows=6000,period=4000"


def demo_topics(connection):
    topics = connection.admin().list_topics(timeout=30).topics
    return {topic for topic in topics if topic.startswith("bodl-demo-")}


@pytest.fixture
def no_kafka(monkeypatch):
    def unavailable(*_):
        raise BrokerUnavailable("There is none.")

    monkeypatch.setattr(fallbacks, "_local", unavailable)
    monkeypatch.setattr(fallbacks, "_container", unavailable)


def test_it_shows_what_evaluate_finds_and_removes_its_topics(connection):
    before = demo_topics(connection)
    done = bodl("demo", SOURCE, "--bootstrap", connection.bootstrap)
    offline = evaluate(open_source(SOURCE)).summary()
    assert done.code == 0, done.err
    assert re.search(r"Predictions +6,000 in", done.out)
    right = round(offline["accuracy"] * offline["scored"])
    assert re.search(rf"Accuracy +{right / offline['rows']:.2%}", done.out)
    assert offline["alerts"]
    assert all(f"offset {one['row']}: {one['summary']}" in done.out for one in offline["alerts"])
    assert "\x1b" not in done.out and demo_topics(connection) == before


def test_without_kafka_it_says_that_it_simulates_and_stops_in_time(no_kafka):
    production = {"BODL_BOOTSTRAP": "127.0.0.1:1"}
    done = bodl("demo", "sea:rows=1000000", "--duration-s", 1, env=production)
    assert done.code == 0, done.err
    assert done.out.count("a simulation") == 2 and "stopped after 1 s" in done.out
    assert re.search(r"Predictions +[1-9]", done.out)


def test_it_shows_no_score_for_history_whose_labels_come_at_once(no_kafka):
    done = bodl("demo", "payments:rows=500", "--time-field", "time", "--entity", "terminal")
    assert done.code == 0, done.err
    assert re.search(r"Predictions +500 in", done.out) and "--label-delay" in done.out
    assert not re.search(r"(?i)accuracy.*%", done.out)


def test_labels_come_when_the_options_say_and_their_times_are_no_feature(bootstrap, tmp_path):
    """Whether a row has a label's time tells its class, and nothing else does."""
    chance, path = Random(0), tmp_path / "data.csv"
    rows = ((1_700_000_000 + 60 * row, chance.random() < 0.5) for row in range(600))
    lines = (f"{at},{chance.random()},{at + 90 if bad else ''},{int(bad)}" for at, bad in rows)
    path.write_text("at,x,seen,label\n" + "\n".join(lines))
    timing = ("--label-time-field", "seen", "--timeout-label", 0, "--label-timeout-s", 100)
    done = bodl("demo", path, "--time-field", "at", *timing, "--bootstrap", bootstrap)
    assert done.code == 0, done.err
    assert 40 < float(re.search(r"Accuracy +([\d.]+)%", done.out)[1]) < 60


def test_a_label_delay_gives_history_a_score(bootstrap):
    kinds = ("--time-field", "time", "--entity", "terminal")
    done = bodl("demo", "payments:rows=500", *kinds, "--label-delay", 50, "--bootstrap", bootstrap)
    assert re.search(r"Accuracy +[\d.]+%", done.out), done.err


def test_a_file_that_cannot_be_read_is_explained(bootstrap, tmp_path):
    (tmp_path / "data.csv").write_text("x,label\n" + "1,a\n2,b\n" * 600 + "1,2,3\n")
    done = bodl("demo", tmp_path / "data.csv", "--bootstrap", bootstrap)
    assert done.code == 1 and "line 1202 has 3 cells" in done.err


def test_ctrl_c_cleans_up(connection, tmp_path):
    before = demo_topics(connection)
    arguments = ("demo", "--bootstrap", connection.bootstrap)
    with bodl_process(*arguments, env={"TMPDIR": str(tmp_path)}) as demo:
        assert any("records/s" in line for line in demo.stdout), demo.stderr.read()
        demo.send_signal(signal.SIGINT)
        out, err = demo.communicate(timeout=60)
    assert demo.returncode == 130 and "Summary (interrupted)" in out and "Traceback" not in err
    assert demo_topics(connection) == before and list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_the_screen_shows_each_partition_and_alerts_as_text(encoding):
    board = Board(open_source("sea"))
    for accuracy in (0.5, 0.75, 1.0):
        quality = {"accuracy": accuracy}
        model = ModelReport(model=7, phase="serving", model_step=1234, quality=quality)
        board.take_report(WorkerReport(phase="running", heartbeat=0, models=(model,)))
    board.take_alert({"kind": "class", "partition": 7, "offset": 9, "summary": "[red]\x1b]0;x"})
    screen = io.TextIOWrapper(io.BytesIO(), encoding)
    console = Console(file=screen, force_terminal=True, force_interactive=True, color_system=None)
    with open_view(board, console):
        pass
    screen.seek(0)
    shown = screen.read()
    assert re.search(r"7 +1,234 +100.0% +(▁▄█|_~#)", shown)
    assert "[red]\\x1b]0;x" in shown and "\x1b]0" not in shown


def test_the_built_in_demo_flags_explains_and_leaves_a_model(connection, tmp_path, monkeypatch):
    monkeypatch.setattr("bodl.demo.scenario.cache_dir", lambda: tmp_path)
    before = demo_topics(connection)
    fast = ("--limit", 30_000, "--rate", 50_000, "--duration-s", 0)
    done = bodl("demo", *fast, "--bootstrap", connection.bootstrap)
    assert done.code == 0, done.err
    assert re.search(r"Predictions +30,000 in", done.out) and "Error alert" in done.out
    assert 300 < int(re.search(r"Flagged +([\d,]+)", done.out)[1].replace(",", "")) < 900
    assert int(re.search(r"Lately +precision (\d+)%, recall \d+%", done.out)[1]) > 30
    caught, takeovers = map(int, re.search(r"Takeovers +(\d+) of (\d+)", done.out).groups())
    assert caught > takeovers / 5 and re.search(r"% fraud: .*(reset|failed)", done.out)
    assert demo_topics(connection) == before

    record = json.loads(shlex.split(re.search(r"curl .*", done.out)[0])[-1])
    assert BODL.load(tmp_path / "demo.bodl").explain_one(record, label="1")[0]["field"] == "amount"
