"""An app with --regression, on a real broker."""

import itertools
import json
from signal import SIGKILL

from bodl.learner.numbers.refits import FIRST_LABELS
from bodl.learner.settings import ModelSettings
from bodl.read.settings import FieldKinds
from harness.commands import bodl


def feed(rig, first, count):
    """Each trip's minutes come 20 trips later."""
    for row in range(first, first + count):
        trip = {"id": row, "km": row * 7 % 13, "zone": row % 5}
        ended = {"id": row - 20, "label": 2.5 * ((row - 20) * 7 % 13) + row % 5 + row * 31 % 17 / 9}
        for record in itertools.islice((trip, ended), 1 + (row >= 20)):
            rig.producer.produce(rig.names.events, json.dumps(record), str(record["id"]))
    assert rig.producer.flush(90) == 0


def test_a_kill_with_a_refit_under_way_changes_no_estimate(rig):
    rig.model = ModelSettings(regression=True, kinds=FieldKinds(entities=("zone",)))
    feed(rig.create(), 0, FIRST_LABELS + 140)
    first = rig.spawn("--regression", "--entity", "zone")
    rig.await_end()
    with rig.load(per_s=50):
        first.trip("after-offsets", SIGKILL)
        assert first.wait() == -SIGKILL
    feed(rig, FIRST_LABELS + 140, 400)
    rig.run("--instance-id", "a")  # It remembers --regression.
    rig.assert_exactly_once()
    assert rig.undisturbed_tasks[0].learner.fits.schedule.in_effect

    assert "Mean abs. error" in bodl("status", *rig.target).out
    last = bodl("tail", "predictions", "--stop-at-end", *rig.target).out.splitlines()[-1]
    assert f"id {FIRST_LABELS + 539}  estimated " in last
