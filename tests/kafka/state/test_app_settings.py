"""After its first start, an app needs only its name."""

import gzip
import json
import re
import threading

import pytest
from msgspec.structs import replace

from bodl.cli.groups import flatten
from bodl.cli.remembered import remembered_options
from bodl.cli.run import run
from bodl.kafka.clock import SYSTEM_CLOCK
from bodl.kafka.runtime import settings_watch
from bodl.kafka.runtime.settings_watch import watching_settings
from bodl.kafka.state.app_settings import (
    Choice,
    SettingsChanged,
    SettingsInForce,
    changed,
    merged,
    values_of,
)
from bodl.kafka.state.progress import encode_progress
from bodl.kafka.state.snapshots import fetch_snapshot
from bodl.kafka.state.state_topic import progress_key
from bodl.migrations.app_settings import options_of
from bodl.snapshot import unpack
from bodl.task import stored_settings
from harness.commands import bodl
from harness.logs import logged
from harness.processes import eventually
from harness.rig import QUICK
from tests.helpers import ROOT

FIELDS = [{"name": "x", "type": "double"}]
SCHEMA = json.dumps({"type": "record", "name": "Payment", "fields": FIELDS})
CHOICES = (
    *("--entity", "shop", "--timeout-label", 0, "--label-timeout-s", 5, "--ignore", "note,trace"),
    *("--threshold", "1=0.2", "--output-format", "json", "--corrections", "--seed", 3),
)


def attempt(rig, *options, **more):
    where = ("--state-dir", rig.state_dir(), *rig.target, *QUICK)
    return bodl("run", "--stop-at-end", *where, *options, **more)


def start(rig, *options, **more):
    outcome = attempt(rig, *options, **more)
    assert outcome.code == 0, outcome.err
    return outcome


def send(rig, topic=None, count=20):
    for row in range(count):
        event = {"x": row / 7, "shop": f"s{row % 3}", "label": row % 2}
        rig.producer.produce(topic or rig.names.events, json.dumps(event), str(row))
    return rig.feed(0)


def in_snapshot(rig, model=0):
    """The settings that the model really runs with."""
    _, snapshot = fetch_snapshot(rig.connection, rig.names, model)
    return stored_settings(unpack(snapshot))


def changes(outcome):
    entries = logged(outcome.err, "setting-changed")
    return {it["option"]: (it["before"], it["after"]) for it in entries}


@pytest.fixture
def shop(rig, tmp_path):
    """An app that was started once, with topics of its own naming and a file that is gone."""
    rig.events, rig.labels, rig.scores = (f"{rig.names.app}-{it}" for it in ("in", "late", "out"))
    rig.create_topic(rig.events, 3)
    rig.create_topic(rig.labels, 2)
    (schema := tmp_path / "payment.avsc").write_text(SCHEMA)
    topics = ("--events-topic", rig.events, "--labels-topic", rig.labels)
    more = ("--predictions-topic", rig.scores, "--avro-schema", schema)
    assert not changes(start(send(rig, rig.events), *topics, *more, *CHOICES))
    schema.unlink()
    return rig


def test_a_restart_and_the_other_commands_need_only_the_name(shop, tmp_path):
    before = in_snapshot(shop)
    assert (before[1].join.timeout_label, before[1].fields.avro_schema) == ("0", SCHEMA)
    assert not changes(start(send(shop, shop.events)))
    assert in_snapshot(shop) == before
    [row] = json.loads(bodl("status", *shop.target, "--json").out)
    assert (row["partitions"], row["lag"]) == ([0, 1, 2], 0)
    assert len(bodl("tail", "predictions", *shop.target, "--stop-at-end").out.splitlines()) == 40
    shop.state("export", tmp_path / "model.bodl")
    rollback = ("rollback", "--snapshot", shop.progress()[0].snapshots[-1].number)
    for edit in (rollback, ("import", tmp_path / "model.bodl"), ("reset",)):
        shop.state(*edit, "--yes")
        start(send(shop, shop.events))
        assert in_snapshot(shop) == before
    assert [it.topic for it in shop.progress()[0].inputs] == [shop.events, shop.labels]


def test_what_is_given_changes_and_the_rest_stays(shop, tmp_path):
    (file := tmp_path / "shop.toml").write_text("label-timeout-s = 9\nseed = 3\nignore = []")
    options = ("--config", file, "--no-corrections", "--unset", "timeout-label,avro-schema")
    found = changes(start(shop, *options, env={"BODL_THRESHOLD": "1=0.4"}))
    assert re.fullmatch(r"payment.avsc \(SHA-256 \w+\)", found.pop("--avro-schema")[0])
    assert found == {
        "--label-timeout-s": ("5", "9"),
        "--ignore": ("note,trace", "none"),
        "--corrections": ("on", "off"),
        "--timeout-label": ("0", "none"),
        "--threshold": ("1=0.2", "1=0.4"),
    }
    for options, words in [
        (("--seed", 4), "the model has 3"),
        (("--unset", "bootstrap"), "no option that an app remembers"),
        (("--unset", "seed", "--seed", 3), "both given and unset"),
        (("--numeric", "shop"), "remembers --entity: --unset entity"),
    ]:
        assert words in attempt(shop, *options).err
    assert not changes(start(send(shop, shop.events)))  # What was refused is not stored.
    model, stream = in_snapshot(shop)
    assert (model.thresholds, model.seed, stream.output_format) == ({"1": 0.4}, 3, "json")
    assert (stream.join.timeout_label, stream.join.label_timeout_s) == (None, 9)
    assert not (stream.join.corrections or stream.fields.ignore or stream.fields.avro_schema)


def test_the_last_kind_of_field_goes_only_with_the_model(shop):
    assert "Keep --entity" in attempt(shop, "--unset", "entity").err
    assert values_of(shop.progress()[0].settings)["entity"] == ["shop"]
    shop.state("reset", "--yes")
    start(send(shop, shop.events), "--unset", "entity")
    assert not in_snapshot(shop)[0].kinds


def test_an_app_whose_state_has_no_settings_is_remembered_from_its_snapshot(shop):
    """As releases 0.1.0 and 0.2.0 left it."""
    before, old = in_snapshot(shop), replace(shop.progress()[0], settings=None, version=2)
    shop.producer.produce(shop.names.state, encode_progress(old), progress_key(old.app, 0), 0)
    assert "Name that with --predictions-topic" in attempt(send(shop, shop.events)).err
    start(shop, "--predictions-topic", shop.scores)
    assert in_snapshot(shop) == before
    assert values_of(shop.progress()[0].settings)["models"] == 1
    assert sum(shop.progress()[0].position) == 40


@pytest.mark.parametrize(
    ("file", "wanted"), [("1/default", {}), ("1/paper", {"preset": "paper"}), ("2/paper", None)]
)
def test_the_defaults_of_old_releases_are_not_taken_for_choices(file, wanted):
    data = gzip.decompress((ROOT / f"tests/formats/version_{file}.bodl.gz").read_bytes())
    settings = {name: it.facts.get("settings", {}) for name, it in unpack(data).items()}
    found = options_of(["in"], None, settings, str)
    assert found.pop("events_topic") == "in" and found.keys() <= remembered_options(run).keys()
    assert found == wanted if wanted is not None else found["preset"] == "paper"


def test_an_old_worker_that_gets_a_model_back_takes_on_the_change(rig):
    """Even if it was itself given the old value. The change reaches its other models too."""
    old = send(rig.create(2)).spawn("--threshold", "1=0.2", "--timeout-label", 0)
    rig.await_end()
    send(rig).await_end()
    new = rig.spawn("--threshold", "1=0.4", name="b")

    def thresholds():
        return [values_of(it.settings)["threshold"] for it in rig.progress().values()]

    eventually(lambda: ["1=0.4"] in thresholds(), "the change to be stored")
    new.stop()
    eventually(lambda: thresholds() == [["1=0.4"]] * 2, "the change to reach both models")
    send(rig).await_end()
    old.stop()
    assert [it["after"] for it in old.logged("setting-changed")] == ["1=0.4"]
    for model, stream in (in_snapshot(rig, number) for number in (0, 1)):
        assert (model.thresholds, stream.join.timeout_label) == ({"1": 0.4}, "0")
    assert sum(len(rig.emitted(partition)[0]) for partition in (0, 1)) == 60


def test_a_running_worker_hears_of_a_change_to_another_workers_model(rig, monkeypatch):
    monkeypatch.setattr(settings_watch, "_EVERY_S", 0.05)
    start(send(rig.create(2)), "--explain", 1)
    other, stopped = rig.progress()[1], threading.Event()
    in_force, later = SettingsInForce(other.settings), changed(other.settings, {"explain": 2}, 0)
    record = encode_progress(replace(other, settings=later))
    watch = watching_settings(rig.connection, rig.names, in_force, stopped.set, SYSTEM_CLOCK)
    with pytest.raises(SettingsChanged) as change, watch:
        rig.producer.produce(rig.names.state, record, progress_key(other.app, 1), 1)
        rig.feed(0)
        assert stopped.wait(60)
    assert values_of(change.value.settings) == {"explain": 2}


def test_changes_to_different_options_both_stand_whatever_the_clocks_say():
    first = {"seed": Choice(1, 500), "explain": Choice(2, 500)}
    one, other = changed(first, {"seed": 2}, now_ms=0), changed(first, {"explain": None}, 900)
    assert values_of(merged(one, other, first)) == values_of(merged(other, one)) == {"seed": 2}


def test_a_start_without_input_is_remembered_and_binds_no_model(rig):
    start(rig.create(2), "--timeout-label", 0, "--seed", 1, "--snapshot-interval-s", "inf")
    start(rig, "--seed", 2)
    assert not changes(start(send(rig)))
    for model, stream in (in_snapshot(rig, number) for number in (0, 1)):
        assert (model.seed, stream.join.timeout_label) == (2, "0")


def test_entities_get_one_model_unless_the_app_has_others(rig, other_rig, tmp_path):
    start(send(other_rig.create(3)), "--entity", "shop", "--models", 3)
    start(send(other_rig))
    assert len(other_rig.progress()) == 3
    other_rig.state("export", tmp_path / "model.bodl", "--model", 0)
    start(send(rig.create(3)), "--init", tmp_path / "model.bodl")
    assert [it.model_count for it in rig.progress().values()] == [1]
    rig.state("rescale", "--models", 2, "--yes")
    rig.state("reset", "--yes")
    start(send(rig))
    assert [it.model_count for it in rig.progress().values()] == [2, 2]
    assert in_snapshot(rig)[0].kinds.entities == ("shop",)


def test_an_existing_app_keeps_its_models_when_it_gains_an_entity(rig):
    start(send(rig.create(2)))
    rig.state("reset", "--yes")
    start(send(rig), "--entity", "shop")
    assert [it.model_count for it in rig.progress().values()] == [2, 2]


def test_a_frozen_app_stays_so_and_no_secret_is_stored(rig):
    start(send(rig.create()))
    step = rig.progress()[0].model_step
    start(rig, "--frozen", "-X", "sasl.password=hunter22", "--instance-id", "pod-7")
    assert logged(start(send(rig)).err, "still-frozen")
    assert rig.progress()[0].model_step == step
    assert values_of(rig.progress()[0].settings) == {"frozen": True}
    assert not any(b"hunter22" in (it.value() or b"") for it in rig.read(rig.names.state))
    start(send(rig), "--no-frozen")
    assert rig.progress()[0].model_step > step


def test_the_docs_say_which_options_are_not_remembered():
    """So that whoever adds an option has to think about it."""
    page = (ROOT / "docs/reference/configuration.md").read_text(encoding="utf-8")
    table = page.split("| Never remembered")[1].split("\n\n")[0]
    listed = {it.replace("-", "_") for it in re.findall(r"`--([\w-]+)", table)}
    others = flatten(run).keys() - remembered_options(run).keys() - {"context"}
    assert listed == others | {"config", "log_level", "log_format", "registry_url"}
