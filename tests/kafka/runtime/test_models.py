"""With --models, one model serves several partitions, and the guarantee stays the same."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from signal import SIGKILL

import pytest

from bodl.kafka.runtime.task_factory import TaskFactory
from bodl.kafka.runtime.worker import Worker
from bodl.kafka.settings import WorkerSettings
from bodl.kafka.state.progress import encode_progress
from bodl_schemas import decode_dead_letter, decode_prediction
from harness.commands import bodl
from harness.logs import logged
from harness.processes import eventually
from harness.traffic import traffic

SOURCE = "sea:seed=1,period=3000,rows=9000"
PAYMENTS = "payments:rows=6000,days=6,customers=100,terminals=200"
KINDS = ("--time-field", "time", "--entity", "customer,terminal")


def predictions(rig):
    found = []
    for partition in range(rig.partitions):
        for message in rig.read(rig.names.predictions, partition):
            found.append(decode_prediction(message.value()))
            assert found[-1]["partition"] == partition
    return found


def by_id(rig):
    return {it["id"]: (it["probabilities"], it["model_step"]) for it in predictions(rig)}


def replayed(rig, source=SOURCE, *arguments):
    labels = ("--labels-topic", rig.names.labels) if rig.names.labels else ()
    outcome = bodl("replay", source, *rig.target, *labels, *arguments)
    assert outcome.code == 0, outcome.err
    return rig


def status(rig):
    return json.loads(bodl("status", *rig.target, "--json").out)


@pytest.mark.parametrize(("partitions", "labels"), [(12, False), (48, 5)])
def test_one_model_over_many_partitions_predicts_as_one_partition_does(
    rig, other_rig, partitions, labels
):
    """The labels topic may have any partition count."""
    delay = ("--label-delay", 50) if labels else ()
    replayed(rig.create(partitions, labels=labels, models=1), SOURCE, *delay).run()
    replayed(other_rig.create(1), SOURCE, *delay).run()
    assert by_id(rig) == by_id(other_rig) and len(by_id(rig)) == 9000


@pytest.mark.parametrize(("models", "source", "kinds"), [(3, SOURCE, ()), (1, PAYMENTS, KINDS)])
def test_the_worker_predicts_what_evaluate_says(rig, tmp_path, models, source, kinds):
    """On 12 partitions, with late labels on their own topic. Payments are keyed by customer."""
    sending = ("--label-delay", "1d", "--key", "customer") if kinds else ("--label-delay", 50)
    replayed(rig.create(12, labels=True, models=models), source, *kinds[:2], *sending).run(*kinds)
    file, layout = tmp_path / "offline.jsonl", ("--partitions", 12, "--models", models)
    outcome = bodl("evaluate", source, *kinds, *sending, *layout, "--predictions", file)
    assert outcome.code == 0, outcome.err
    offline = map(json.loads, file.read_text().splitlines())
    assert by_id(rig) == {it["id"]: (it["probabilities"], it["model_step"]) for it in offline}


def test_outputs_name_their_inputs_own_partition_and_go_to_it(rig):
    rig.create(5, models=2).feed(250).run()
    rig.assert_exactly_once()
    offsets = {(it["partition"], it["offset"]): it["id"] for it in predictions(rig)}
    assert all(name == f"{partition}-{offset}" for (partition, offset), name in offsets.items())
    for partition in range(5):
        [letter] = (decode_dead_letter(value) for _, value, _ in rig.emitted(partition)[2])
        assert (letter["partition"], letter["offset"]) == (partition, 210)
    rows = [(it["model"], it["partitions"], it["lag"]) for it in status(rig)]
    assert rows == [(0, [0, 2, 4], 0), (1, [1, 3], 0)]
    assert bodl("status", *rig.target).out.splitlines()[1].split()[:2] == ["0", "0,2,4"]
    assert [it["lag"] for it in status(rig.feed(10))] == [30, 20]


def test_workers_share_out_the_models_and_a_spare_takes_over(rig):
    """On live input with a labels topic, so only the journal can tell the merge."""
    rig.create(6, labels=4, models=2).log_batches()
    workers = {name: rig.spawn("-X", "transaction.timeout.ms=3000", name=name) for name in "abc"}
    eventually(lambda: [it.models for it in workers.values()] == [[0], [1], []], "two owners")
    with rig.load(100):
        for _ in range(3):
            rig.await_end()
        assert [it["owner"] for it in status(rig)] == ["a", "b"]
        workers.pop("a").trip("after-offsets", SIGKILL)
        workers["c"].await_log("serving")
    rig.finish(*workers.values())
    assert not any(worker.logged("replay-mismatch") for worker in rig.workers)


def test_a_wide_model_keeps_its_progress_record_small_and_replays_it(rig):
    """One partition is far behind: its records are the oldest, and there are many of them."""
    rig.create(256, models=1).create_outputs(1).feed(3000, [7]).feed(2)
    worker = rig.spawn(keeps_journal=True)
    rig.await_end()
    while len(rig.progress()[0].journal) < 4:
        rig.feed(1).await_end()
    worker.kill()
    assert len(encode_progress(rig.progress()[0])) < 100_000
    log = rig.feed(1).run("--instance-id", "a").err
    assert logged(log, "serving")[0]["model_from"] == "snapshot"
    assert not logged(log, "replay-mismatch")
    answers = [decode_prediction(it.value()) for it in rig.read(rig.names.predictions)]
    for partition, end in enumerate(rig.offsets(rig.names.events)):
        values = [value for _, value in itertools.islice(traffic(partition), end)]
        events = [offset for offset, value in enumerate(values) if b"features" in value]
        assert [it["offset"] for it in answers if it["partition"] == partition] == events


@pytest.mark.parametrize("before", [2, 4], ids=["one each", "two each"])
def test_added_partitions_join_their_model_while_it_runs(rig, before):
    """The events grow first, and wait for the labels to follow."""
    worker = rig.create_outputs(5).create(before, labels=True, models=2).feed(100).spawn()
    rig.await_end()
    steps = [it.model_step for it in rig.progress().values()]
    rig.add_partitions(rig.names.events, 5)
    worker.await_log("partitions-differ")
    rig.add_partitions(rig.names.labels, 5)
    rig.partitions = 5
    rig.feed(100, [4]).await_end()
    worker.stop()
    assert worker.logged("keys-moved")
    assert min(it["model_step"] for it in predictions(rig) if it["partition"] == 4) == steps[0] > 0
    assert len(predictions(rig)) == (before + 1) * len(rig.read(rig.names.events, 0))


@pytest.mark.parametrize(
    ("labels", "models", "words"),
    [(False, 7, "--models 6 or fewer"), (4, 3, "a multiple of 3"), (False, 0, "1 or more")],
)
def test_inputs_that_the_models_cannot_share_are_refused(rig, labels, models, words):
    outcome = rig.create(6, labels=labels).attempt("--models", models)
    assert outcome.code != 0 and words in outcome.err, outcome.err


@pytest.mark.parametrize(("first", "second"), [(None, 1), (2, None), (2, 3)])
def test_a_worker_with_another_number_of_models_stops_and_names_the_command(rig, first, second):
    rig.create(4, models=first).feed(20).run()
    before, rig.models = rig.progress(), second
    outcome = rig.feed(20).attempt(*() if second else ("--unset", "models"))
    assert outcome.code == 1 and f"`bodl state rescale --models {second or 4}`" in outcome.err
    assert rig.progress() == before


def test_as_many_models_as_partitions_is_the_app_without_the_option(rig):
    rig.create(2).feed(100).run()
    rig.feed(100).run("--models", 2)
    rig.feed(100).run()
    rig.assert_exactly_once()
    topics = rig.admin.list_topics(timeout=10).topics
    assert rig.names.ownership(2) not in topics


def test_workers_of_a_new_app_that_disagree_do_not_both_serve(rig):
    """There is no state yet to tell them: the first has no settings to store."""
    settings = WorkerSettings(instance_id="a", state_dir=rig.create(4).state_dir())
    first = Worker(rig.connection, rig.names, TaskFactory(), settings)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(first.run)
        try:
            eventually(lambda: first.report().models, "the first worker to serve", 120)
            second = rig.spawn("--models", 1, name="b")
            assert second.wait() == 1 and "the same --models" in second.text
            rig.feed(50).await_end()
        finally:
            first.stop()
    running.result()
    rig.assert_exactly_once()


def test_the_state_commands_choose_by_model_or_by_partition(rig, tmp_path):
    """They take the number of models from the state."""
    file = tmp_path / "model.bodl"
    rig.create(4, models=2).feed(50).feed(50, [1]).run()
    assert "of model 1" in rig.state("export", file, "--partition", 3).out
    rig.state("import", file, "--model", 0, "--yes")
    assert len({it.model_step for it in rig.progress().values()}) == 1
    rig.state("rollback", "--partition", 2, "--yes")
    assert rig.progress()[0].model_step < rig.progress()[1].model_step
    rig.feed(10).state("reset", "--keep-model", "--to", "latest", "--partition", 3, "--yes")
    assert [it.position for it in rig.progress().values()] == [(50, 50), (100, 60)]
    assert {it["model"] for it in json.loads(rig.state("list", "--json").out)} == {0, 1}
    assert "state rescale" in bodl("state", "reset", *rig.target, "--models", 1, "--yes").err
