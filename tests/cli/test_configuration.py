"""Options, variables and the TOML file are one mechanism, and a mistake gets one sentence."""

import dataclasses
import json
import re
import tomllib
from typing import Annotated

import pytest
import typer

from bodl.cli import commands, config, main
from bodl.cli.options import ConnectionOptions, ModelOptions, TopicOptions
from bodl.cli.stream_options import StreamOptions
from bodl.core.settings import StreamSettings
from bodl.kafka.client.properties import REFUSED
from bodl.learner.settings import ModelSettings
from tests.cli.helpers import bodl
from tests.helpers import ROOT, code_blocks

CATALOGUE = commands.catalogue(typer.main.get_command(main.build_app()))


@pytest.fixture
def settings(monkeypatch, tmp_path):
    """Runs a command that only notes the settings that it was given."""
    seen = {}

    def probe(
        connection: ConnectionOptions,
        topics: TopicOptions,
        model: ModelOptions,
        stream: StreamOptions,
        count: Annotated[int, typer.Option()] = 0,
    ):
        seen.update(connection=connection, topics=topics, model=model, stream=stream, count=count)

    app = main.build_app()
    commands.register(app, "probe", probe)
    monkeypatch.setattr(main, "build_app", lambda names: app)

    def run(*arguments, toml=None, env=None):
        seen.clear()
        if toml is not None:
            (tmp_path / "bodl.toml").write_bytes(toml.encode() if isinstance(toml, str) else toml)
            arguments = (*arguments, "--config", tmp_path / "bodl.toml")
        code, out, err = bodl("probe", *arguments, env=env)
        if code == 0:
            return dict(seen, log=err)
        assert (code, out, err.count("\n"), seen) == (2, "", 1, {}), err
        return err

    return run


def test_the_defaults_are_those_of_the_settings_classes(settings):
    given = settings()
    assert (given["model"], given["stream"]) == (ModelSettings(), StreamSettings())
    assert (given["connection"].bootstrap, given["topics"].events) == (
        "127.0.0.1:9092",
        "bodl.events",
    )


def test_an_option_beats_a_variable_beats_a_table_beats_the_top_of_the_file(settings):
    both = "count = 1\n[probe]\ncount = 2\n[run]\nseed = 9"
    assert settings(toml="count = 1")["count"] == 1
    assert settings(toml=both)["count"] == 2
    assert settings(toml=both)["model"].seed == 0
    assert settings(toml=both, env={"BODL_COUNT": ""})["count"] == 2
    assert settings(toml=both, env={"BODL_COUNT": "3"})["count"] == 3
    assert settings("--count", 4, toml=both, env={"BODL_COUNT": "3"})["count"] == 4


def test_the_three_sources_say_the_same(settings):
    options = ("--frozen", "--features", "unit price,b", "--threshold", "1.0=0.2", "--seed", 7)
    toml = 'frozen = true\nfeatures = ["unit price", "b"]\nthreshold = {1 = 0.2}\nseed = 7'
    env = {
        "BODL_FROZEN": "true",
        "BODL_FEATURES": "unit price,b",
        "BODL_THRESHOLD": "1=0.2",
        "BODL_SEED": "7",
    }
    given = settings(*options)
    assert given == settings(toml=toml) == settings(env=env)
    assert given["model"] == ModelSettings(seed=7, thresholds={"1": 0.2})
    assert given["stream"].fields.features == ("unit price", "b")
    assert given["stream"].frozen
    assert not settings(toml=toml, env={"BODL_FROZEN": "0"})["stream"].frozen


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        ("a=2 b=3", {"a": 2, "b": 3}),
        ("not spam=2", {"not spam": 2}),
        ("not spam=2\nb=3\n", {"not spam": 2, "b": 3}),
    ],
)
def test_a_variable_holds_several_pairs(settings, text, weights):
    assert settings(env={"BODL_CLASS_WEIGHT": text})["model"].class_weights == weights


@pytest.mark.parametrize("text", ["0,1", "0 1", " 0, 1", "0\n1\n"])
def test_a_variable_holds_several_partitions(text):
    found = config.gather(CATALOGUE, ("state", "reset"), None, {"BODL_PARTITION": text})
    assert found["partition"].value == ["0", "1"]


@pytest.mark.parametrize(
    "line",
    [
        "replay sea --limit 0",
        "replay sea --rate 0",
        "replay sea --unlabelled --label-field y",
        "evaluate sea --decimal-mark x",
        "demo --limit 0",
    ],
)
def test_a_bad_setting_of_a_source_has_the_status_of_any_other(line):
    address = () if line.startswith("evaluate") else ("--bootstrap", "127.0.0.1:1")
    code, _, err = bodl(*line.split(), *address)
    assert (code, err.count("\n")) == (2, 1), err


def test_a_token_in_a_variable_stays_whole():
    env = {"BODL_WEBHOOK_HEADER": "Authorization=Basic YTpiYw== X-Team=risk"}
    found = config.gather(CATALOGUE, ("alerts",), None, env)
    assert found["webhook_header"].value == ["Authorization=Basic YTpiYw==", "X-Team=risk"]


def test_kafka_properties_add_up_from_every_source(settings, tmp_path):
    file = tmp_path / "client.properties"
    file.write_bytes(
        b"\xef\xbb\xbf# Notes\r\n\r\nbootstrap.servers = a:1\r\nacks=all\r\nlinger.ms=1"
    )
    given = settings(
        *("-F", file, "-X", "client.rack=b=c"),
        toml="[kafka-property]\nlinger.ms = 2\n'socket.nagle.disable' = true\nclient.rack = 'a'",
        env={"BODL_KAFKA_PROPERTY": "retries=5", "BODL_X_SASL_PASSWORD": "two w0rds=1"},
    )["connection"]
    assert given.bootstrap == "a:1"
    assert given.properties == {
        "acks": "all",
        "linger.ms": "2",
        "socket.nagle.disable": "true",
        "client.rack": "b=c",
        "retries": "5",
        "sasl.password": "two w0rds=1",
    }
    assert given.producer_config({"linger.ms": 50})["linger.ms"] == "2"
    assert "w0rds" not in repr(given)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(settings, encoding):
    toml = 'app = "shop"\r\nmax_depth = 5\r\n'
    assert settings(toml=toml.encode(encoding)) == settings("--app", "shop", "--max-depth", 5)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"toml": 'boostrap = "a"'}, "Did you mean bootstrap?"),
        ({"toml": 'bootstrap_servers = "a"'}, "Did you mean bootstrap?"),
        ({"toml": "[run]\nmetric-port = 1"}, "Did you mean metrics-port?"),
        ({"toml": "[runn]\nseed = 1"}, "Did you mean run?"),
        ({"toml": "[status]\nseed = 1"}, "'seed' in [status]"),
        ({"toml": "app = shop\n"}, "line 1"),
        ({"toml": "seed = 1.5"}, "comes from seed in"),
        ({"toml": "seed = true"}, "not a switch"),
        ({"toml": "seed = [1, 2]"}, "takes one value"),
        ({"toml": b'app = "\xe9"'}, "Save it as UTF-8"),
        ({"env": {"BODL_CONFIG": "absent.toml"}}, "Cannot read absent.toml"),
        ({"env": {"BODL_PRESSET": "paper"}}, "Did you mean BODL_PRESET?"),
        ({"env": {"BODL_BOOTSTRAP_SERVERS": "a"}}, "Did you mean BODL_BOOTSTRAP?"),
        ({"env": {"BODL_TOKENS": "a"}}, "Did you mean BODL_TOKEN?"),
        ({"env": {"BODL_SEED": "x"}}, "comes from BODL_SEED"),
        ({"env": {"BODL_FROZEN": "perhaps"}}, "comes from BODL_FROZEN"),
        ({"env": {"BODL_PRESET": "best"}}, "no preset 'best'"),
        ({"env": {"BODL_APP": "my app"}}, "cannot name an app"),
        ({"env": {"BODL_STATE_TOPIC": "bodl.events"}}, "two roles"),
        ({"env": {"BODL_THRESHOLD": "0.5"}}, "a class and a number"),
        ({"env": {"BODL_X_ISOLATION_LEVEL": "read_uncommitted"}}, "aborted records would be read"),
    ],
)
def test_a_mistake_gets_one_line_with_its_remedy(settings, given, words):
    assert words in settings(**given)


def test_foreign_variables_do_not_stop_a_command(settings):
    env = {"BODL_SERVICE_HOST": "a", "BODL_WORKER_PORT_9464_TCP": "a", "BODL_ZEBRA": "1"}
    [line] = settings(env=env)["log"].splitlines()
    assert json.loads(line)["variable"] == "BODL_ZEBRA"


@pytest.mark.parametrize("command", ["evaluate", "replay", "demo"])
def test_the_numeric_fields_of_a_topic_are_not_looked_for_in_a_file(command):
    env = {"BODL_NUMERIC": "price"}
    assert config.gather(CATALOGUE, ("run",), None, env)["numeric"].value == ["price"]
    assert "numeric" not in config.gather(CATALOGUE, (command,), None, env)


def test_the_partition_count_for_topics_does_not_reach_evaluate(tmp_path):
    file, env = tmp_path / "bodl.toml", {"BODL_PARTITIONS": "12"}
    file.write_text("partitions = 12")
    assert config.gather(CATALOGUE, ("replay",), file, env)["partitions"].value == "12"
    assert config.gather(CATALOGUE, ("evaluate",), file, env) == {}
    file.write_text("[evaluate]\npartitions = 3")
    assert config.gather(CATALOGUE, ("evaluate",), file, env)["partitions"].value == "3"


@pytest.mark.parametrize(
    "name", ["acks", "topic.auto.offset.reset", "transactional.id", "group.id"]
)
def test_a_property_that_breaks_the_guarantee_is_refused_with_the_reason(settings, name):
    assert REFUSED[name.removeprefix("topic.")].reason in settings("-X", f"{name}=1")


@pytest.mark.parametrize(
    "arguments", [("-X", "sasl.password hunter22"), ("sasl.password=hunter22",)]
)
def test_a_mistyped_secret_is_not_echoed(settings, arguments):
    assert "hunter22" not in settings(*arguments)


def test_a_property_that_librdkafka_does_not_know_is_named():
    code, _, err = bodl("status", "--bootstrap", "127.0.0.1:1", "-X", "sasl.usrname=a")
    assert (code, err.count("\n")) == (2, 1)
    assert "sasl.usrname" in err


def test_the_demo_never_takes_the_address_that_is_meant_for_production(tmp_path):
    file = tmp_path / "bodl.toml"
    file.write_text('bootstrap = "production:9092"')
    env = {"BODL_BOOTSTRAP": "production:9092"}
    assert "production" in repr(config.gather(CATALOGUE, ("run",), file, env))
    assert "production" not in repr(config.gather(CATALOGUE, ("demo",), file, env))


@pytest.mark.parametrize("command", CATALOGUE, ids=" ".join)
def test_every_command_has_help(command):
    code, out, _ = bodl(*command, "--help")
    assert code == 0
    assert "--config" in out


def test_the_docs_list_every_option_variable_and_refused_property_and_no_others():
    page = (ROOT / "docs/reference/configuration.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"^\| `--([\w-]+)[^|]*\| `(BODL_\w+)` \|", page, re.MULTILINE))
    assert listed == {(one.key, one.variable) for many in CATALOGUE.values() for one in many}
    assert [name for name in (*REFUSED, *config.OTHER_VARIABLES) if f"`{name}`" not in page] == []


def test_the_docs_example_file_is_valid(settings):
    [example] = code_blocks("configuration.md", "toml")
    assert (
        dataclasses.asdict(settings(toml=example)["topics"])["app"] == tomllib.loads(example)["app"]
    )
