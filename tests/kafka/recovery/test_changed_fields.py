"""An app gains an entity at a restart, and keeps its model, its history and its waiting events."""

from dataclasses import replace
from signal import SIGKILL


def test_a_worker_that_gains_an_entity_and_is_killed_emits_what_an_undisturbed_one_does(rig):
    rig.create().send_reports(timeout_s=6, max_pending=100_000, latest=400).feed(1500).run()
    task = rig.new_task()
    expected = [task.process_batch(batch) for batch in rig.model_batches(0)]
    [first] = rig.progress()[0].position
    assert task.accounts.quality()["pending"] > 400

    kinds = replace(rig.model.kinds, entities=("card", "card+shop"))
    options = ("--entity", "card+shop", "--snapshot-interval-s", 0.2)
    with rig.load():
        worker = rig.spawn(*options)
        worker.await_log("serving")
        rig.await_end()
        worker.trip("amid-outputs", SIGKILL)
        assert worker.wait() == -SIGKILL
    rig.feed(800).run(*options, "--instance-id", "a")

    assert task.retune(replace(rig.model, kinds=kinds), task.stream)
    for batch in rig.model_batches(0):
        offsets = batch.records.offsets
        skipped = sum(offset < first for offset in offsets)
        expected.append(task.process(batch.records.cut(skipped, len(offsets))))
    wanted = [value for outputs in expected for value in outputs.predictions.values]
    assert [value for _, value, _ in rig.emitted()[0]] == wanted
    assert task.core.deriver.history.groups.keys() == {"card", "card+shop"}
