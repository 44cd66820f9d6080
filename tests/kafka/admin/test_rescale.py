"""`bodl state rescale` changes the number of models, and skips and repeats no input."""

import json
import random

import pytest

from bodl.kafka.state.snapshots import fetch_snapshot
from bodl.snapshot import unpack
from bodl.task import ModelTask
from bodl_schemas import decode_prediction
from harness.commands import bodl

ENTITY = ("--entity", "shop")


def send(rig, rows, partition, *, labelled=True):
    for row in rows:
        x = random.Random(row).random()
        features = {"x": x, "shop": f"{partition}-{row % 5}"}
        event = {"id": f"{partition}-{row}", **features, "label": x > 0.5 if labelled else None}
        rig.producer.produce(rig.names.events, json.dumps(event), partition=partition)
    return rig.feed(0)


def stored_task(rig, model):
    _, snapshot = fetch_snapshot(rig.connection, rig.names, model)
    return ModelTask.from_state(unpack(snapshot))


def steps(rig):
    return [progress.model_step for progress in rig.progress().values()]


def offsets(rig, partition):
    answers = rig.read(rig.names.predictions, partition)
    return [decode_prediction(message.value())["offset"] for message in answers]


def test_each_new_model_starts_from_the_best_trained_of_its_partitions(rig):
    """Down, up, and back to one for each partition. The worker's message names the command."""
    rig.create(4)
    for partition, count in enumerate((10, 40, 30, 20)):
        send(rig, range(count), partition)
    rig.run(*ENTITY, "--models", 4)
    for models, expected, shops in [
        (2, [30, 40], 10),
        (3, [42, 42, 32], 20),  # Model 2 has only partition 2, which the weaker model read.
        (4, [44, 43, 33, 44], 20),
    ]:
        rig.models = models
        for partition in range(4):
            send(rig, [99 + 5 * (models or 4)], partition)
        rig.follow(rig.attempt(*ENTITY).err.splitlines()[-1])
        assert steps(rig) == expected
        assert len(stored_task(rig, 0).state()["derive"].arrays["entities.key"]) == shops
        rig.run(*ENTITY)
    for partition, count in enumerate((10, 40, 30, 20)):
        assert offsets(rig, partition) == list(range(count + 3))


def test_a_crashed_workers_journal_is_kept_and_retired_models_are_deleted(rig):
    """Partition 2 has never had a record, and so has no model."""
    worker = send(send(rig.create(3), range(20), 0), range(30), 1).spawn(keeps_journal=True)
    rig.await_end()
    send(rig, range(30, 50), 1).await_end()
    worker.kill()
    assert len(rig.progress()[1].journal) > 1
    rig.await_empty_group()
    assert (
        "Model 0 goes on from offset 20, 50, 0" in rig.state("rescale", "--models", 1, "--yes").out
    )
    assert steps(rig) == [50]
    latest = {message.key(): message.value() for message in rig.read(rig.names.state, 1)}
    assert set(latest.values()) == {None}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "Give --models"),
        (("--models", 5), "--models 2 or fewer"),
        (("--models", 2), "already has"),
    ],
)
def test_mistakes_change_nothing(rig, arguments, words):
    send(rig.create(2), range(5), 0).run()
    before = rig.progress()
    outcome = bodl("state", "rescale", *rig.target, *arguments, "--yes")
    assert words in outcome.out + outcome.err and rig.progress() == before


def send_labels(rig, rows, partition):
    for row in rows:
        label = {"id": f"{partition}-{row}", "label": row % 2 == 0}
        rig.producer.produce(rig.names.events, json.dumps(label), partition=partition)
    return rig.feed(0)


@pytest.mark.parametrize(("before", "after"), [(4, 1), (1, 3), (2, 3)])
def test_a_waiting_event_goes_to_the_model_that_its_label_reaches(rig, before, after):
    """And a label that came early goes to its event's."""
    rig.create(4, models=before)
    for partition in range(4):
        send_labels(send(rig, range(10), partition, labelled=False), [10], partition)
    rig.run(*ENTITY)
    rig.state("rescale", "--models", after, "--yes")
    rig.models = after
    shares = [len(range(model, 4, after)) for model in range(after)]
    assert [stored_task(rig, it).accounts.quality()["pending"] for it in range(after)] == [
        10 * share for share in shares
    ]
    for partition in range(4):
        send(send_labels(rig, range(10), partition), [10], partition, labelled=False)
    rig.run(*ENTITY)
    assert steps(rig) == [11 * share for share in shares]
