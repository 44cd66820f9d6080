"""What a worker writes to the state topic follows what has changed."""

from bodl.kafka.commit import schedule
from harness import processes
from harness.launcher import launch
from harness.processes import eventually


def launch_with_a_quick_timer(*arguments):
    schedule._USUAL_INTERVAL_S = 0.2
    launch(*arguments)


def test_a_small_change_stays_in_the_journal_and_survives_a_kill(rig, monkeypatch):
    monkeypatch.setattr(processes, "launch", launch_with_a_quick_timer)
    rig.create(2).feed(100).run()
    before, worker = rig.progress(), rig.spawn()
    for _ in range(3):
        rig.feed(5, [0]).await_end()
    for _ in range(2):  # The busy model's snapshots show that the timer has come round.
        last = rig.progress()[1].snapshot
        rig.feed(1000, [1]).await_end()
        eventually(lambda last=last: rig.progress()[1].snapshot != last, "the timer's snapshot")
    worker.kill()
    quiet = rig.progress()[0]
    assert (quiet.snapshot, quiet.journal) == (before[0].snapshot, ((100,), (115,)))
    assert "replay-mismatch" not in rig.feed(50).run("--instance-id", "a").err
    rig.assert_exactly_once()
