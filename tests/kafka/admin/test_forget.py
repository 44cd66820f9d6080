"""`bodl forget` on a real broker."""

import itertools
import json
import os
import random
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from signal import SIGKILL

import pytest

from bodl.kafka.client.reader import LogReader
from bodl.kafka.client.retry import Retry
from bodl.kafka.settings import WorkerSettings
from bodl.kafka.state import stale_folders
from bodl.kafka.state.commands import read_commands
from bodl.kafka.state.snapshots import fetch_snapshot, write_snapshot
from bodl.serve.models import FollowedModels
from harness.commands import bodl
from harness.processes import eventually, repeating
from harness.small_blocks import shrink_blocks
from tests.core.test_erasure import HER, HER_MAIL, KINDS, payment, payments, traces
from tests.serve.helpers import served

BLOCK_BYTES = 8192


def send(rig, events):
    for it in events:
        label = {"label": it["latitude"] > 900} if it["t"] % 3 else {}
        rig.producer.produce(rig.names.events, json.dumps(it | label), it["id"])
    return rig.feed(0)


def forget(rig, *arguments, **options):
    return bodl("forget", *rig.target, *arguments, "--compact-within-s", 1, **options)


def exports(rig):
    """Every kept snapshot of every model, with its blocks."""
    path = rig.folder / "export"
    for model, ref in ((n, ref) for n, it in rig.progress().items() for ref in it.snapshots):
        target = rig.connection, rig.names, model
        write_snapshot(*target, *fetch_snapshot(*target, ref.number), path)
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                yield from map(archive.read, archive.namelist())
        yield path.read_bytes()


def state_topic(rig):
    for model in range(rig.model_count):
        for it in rig.read(rig.names.state, model, isolation="read_uncommitted"):
            yield it.value() or b""


def commands(rig):
    with LogReader(rig.connection, rig.names.app) as reader:
        return list(read_commands(reader, rig.names, Retry(30)))


def disks(rig, pattern="**/*"):
    for path in (rig.folder / "disks").glob(pattern):
        try:
            yield path.read_bytes()
        except OSError:  # A folder, or a block that has just gone.
            continue


def test_a_customer_is_forgotten_under_load_through_a_kill_and_a_rollback(rig, monkeypatch):
    shrink_blocks(monkeypatch.setattr, BLOCK_BYTES)
    rig.create(2, models=2)._block_bytes = BLOCK_BYTES
    users = f"{rig.names.app}.users"
    rig.create_topic(users, 1, {"cleanup.policy": "compact"})
    rig.producer.produce(users, json.dumps({"who": HER, "home": HER_MAIL}), HER)
    table = {"topic": users, "join": {"who": "customer"}}
    options = *KINDS.as_options(), "--tables", json.dumps(table)
    events = list(payments(600, hers_until=500))
    ids = [it["id"] for it in events]
    send(rig, events[:400]).run(*options)
    worker = rig.spawn("--standby")
    worker.await_log("serving", 2)
    spare = rig.spawn("--standby", name="b")
    eventually(lambda: len(worker.models) == len(spare.models) == 1, "a model for each")
    for it in (worker, spare):
        it.await_log("following")
    for place in (exports, state_topic, disks):
        assert {"key", "latitude", "event"} <= traces(place(rig), ids), place

    hers = next(it for it in events if it["customer"] == HER)
    asked = [hers, hers | {"id": "new"}, hers | {"id": "new", "customer": "nobody"}]
    load, stop = payments(100_000, 600), threading.Event()
    with LogReader(rig.connection, rig.names.app) as reader:
        models = FollowedModels(reader, rig.names, None, stop, rig.state_dir("serve"))
        with served(models, stop) as client:

            def knows_her():
                path = "/predict?partition={}&explain=10"
                found = (client.post(path.format(it), json=asked).json() for it in (0, 1))
                texts = ([json.dumps(it | {"id": 0}) for it in each] for each in found)
                return [len({it.replace("nobody", HER) for it in each}) > 1 for each in texts]

            eventually(lambda: client.get("/readyz").status_code == 200, "the models", 280, 0.3)
            assert all(knows_her())
            send(rig, events[400:])
            with (
                repeating(lambda: send(rig, itertools.islice(load, 2)), 0.1),
                ThreadPoolExecutor() as thread,
            ):

                def kill_and_restart():
                    worker.await_log("erased")
                    worker.kill()
                    return rig.spawn("--standby")

                restarted = thread.submit(kill_and_restart)
                outcome = forget(rig, f"customer={HER}")
                assert outcome.code == 0, outcome.err
                assert "within 1 s." in outcome.out and HER not in outcome.out + outcome.err
            rig.await_end(every_s=0.2)
            eventually(lambda: not any(knows_her()), "the server to follow", 60, 0.3)
            restarted.result().await_log("serving")
            eventually(lambda: not traces(disks(rig, "*/@copies/**/*"), ids), "copies", 60, 0.2)
            restarted.result().stop()
            send(rig, itertools.islice(load, 20)).await_end()
            spare.stop()
            assert worker.wait() == -SIGKILL
    assert not traces(exports(rig), ids) and not traces(disks(rig, "*-b/**/*"), ids)
    assert not commands(rig)
    eventually(lambda: not traces(state_topic(rig), ids), "compaction with no traffic", 60, 0.5)
    oldest = rig.progress()[0].snapshots[-1].number
    rig.state("rollback", "--model", 0, "--snapshot", oldest, "--with-history", "--yes")
    assert not traces(exports(rig), ids)
    answered = [it.key() for n in (0, 1) for it in rig.read(rig.names.predictions, n)]
    assert len(answered) == len({*answered}) == sum(rig.offsets(rig.names.events))
    assert not any(it.logged("replay-mismatch") for it in rig.workers)


def test_a_stopped_app_is_erased_at_once_and_again_after_its_backlog_but_never_later(rig):
    rig.create(2, models=2)
    send(rig, payments(150, hers_until=100)).run(*KINDS.as_options())
    outcome = forget(rig, "customer=c1", f"mail={HER}")
    assert outcome.code == 2 and "Entry 2" in outcome.err and HER not in outcome.err
    send(rig, payments(80, 150, hers_until=200))
    outcome = forget(rig, "--from-file", "-", stdin=f"customer=c1\r\n\ncustomer={HER}\n")
    assert outcome.code == 1 and "unread input" in outcome.err
    assert not traces(exports(rig))
    eventually(lambda: not traces(state_topic(rig)), "compaction with no worker", 60, 0.5)
    assert int(rig.config(rig.names.state)["segment.ms"]) > 60_000
    rig.state("rescale", "--models", 1, "--yes")
    rig.models = 1
    rig.run()
    assert not traces(exports(rig))

    send(rig, [payment(301, HER, random.Random(0))]).run()
    assert "key" in traces(exports(rig))
    rig.run("--entity", "customer,device,mail")
    outcome = forget(rig, f"mail={HER_MAIL}")
    assert outcome.code == 1 and "before mail was an --entity" in outcome.err
    assert "another 30 days" in outcome.err and not commands(rig)
    rig.state("reset", "--yes")
    assert forget(rig, f"customer={HER}").code == 0
    assert not rig.progress()[0].snapshots and not commands(rig)


@pytest.mark.parametrize("is_owned", [True, False])
def test_the_cache_of_a_model_that_nobody_here_owns_goes_within_an_hour(tmp_path, is_owned):
    settings = WorkerSettings(state_dir=tmp_path)
    (folder := settings.block_folder("app.state", 3)).mkdir(parents=True)
    os.utime(folder, (0, folder.stat().st_mtime - 3600 + stale_folders.TEND_EVERY_S - 1))
    stale_folders.mark_in_use(settings, "app.state", [3] if is_owned else [0])
    stale_folders.remove_stale(settings, "app.state")
    assert folder.exists() == is_owned
