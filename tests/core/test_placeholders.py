"""Events that are sent with `"label": 0`, long before anybody knows."""

import pytest

from bodl.read.settings import FieldKinds
from tests.core.helpers import messages, new_task, predictions

WINDOW = {"timeout_label": "0", "label_timeout_s": 100}


def outputs_for(own_label, **options):
    """One event a second. Every tenth is reported 20 seconds later."""
    sent = []
    for at in range(600):
        sent.append((at, {"id": at, "x": at % 10, "card": at % 7, **own_label}))
        if at % 10 == 0 and at >= 20:
            sent.append((at, {"id": at - 20, "label": 1}))
    task = new_task(**WINDOW, **options)
    records = messages([it for _, it in sent], timestamps=[1000 * (at + 1) for at, _ in sent])
    return task, predictions(task.process(records))


@pytest.mark.parametrize("kinds", [None, FieldKinds(entities=("card", "x"))])
def test_a_placeholder_teaches_exactly_what_no_label_does(kinds):
    task, found = outputs_for({"label": 0}, kinds=kinds)
    _, control = outputs_for({}, kinds=kinds)
    assert (task.counters["joined_labels"], task.counters["duplicate_labels"]) == (58, 0)
    assert [it["probabilities"] for it in found] == [it["probabilities"] for it in control]
    assert found[-10]["prediction"] == "1"
    assert {it["label"] for it in found} == {"0"}  # An output still repeats what its event said.


@pytest.mark.parametrize("verdict", [{"id": 7, "label": 0}, {"id": 7, "x": None, "label": 0}])
def test_the_timeout_label_on_its_own_is_a_real_label(verdict):
    task = new_task(**WINDOW)
    task.process(messages([{"id": 7, "x": 1}, verdict, {"id": 7, "label": 1}]))
    assert (task.counters["joined_labels"], task.counters["duplicate_labels"]) == (1, 1)
