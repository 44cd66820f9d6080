"""On raw events, feature alerts need no labels and speak of the user's own fields."""

from bodl.read.settings import FieldKinds
from bodl_producers import open_source
from bodl_schemas import decode_alert
from tests.core.helpers import messages, new_task


def test_a_new_kind_of_fraud_is_the_only_news():
    """History fills up and the hours and weekdays pass, and no label ever comes."""
    source = open_source("payments:rows=24000,days=12,new_fraud_row=18000")
    events = [{"features": event["features"]} for event in source]
    task = new_task(kinds=FieldKinds(time_field="time", entities=("customer", "terminal")))
    [alert] = map(decode_alert, task.process(messages(events)).alerts.values)
    assert alert["kind"] == "feature" and 18_000 < alert["offset"] < 22_000
    assert [(shift["name"], shift["measure"]) for shift in alert["features"]] == [
        ("amount", "tail")
    ]
