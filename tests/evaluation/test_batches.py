"""Batches hold what a producer would have sent, one message at a time."""

import json
import random

import pytest
from confluent_kafka import murmur2

from bodl.evaluation import evaluate
from bodl.evaluation.batches import batches
from bodl.evaluation.side_files import SideMessage
from bodl_producers import open_source
from bodl_producers.replay.schedule import Message, Schedule, scheduled
from bodl_producers.runs import EventRun


@pytest.mark.parametrize("partitions", [1, 5])
@pytest.mark.parametrize("row_share", [0.02, 0.5, 1.0])
def test_messages_are_numbered_as_if_sent_in_turn(partitions, row_share):
    generator = random.Random(0)
    messages, expected, offsets, row = [], [], [0] * partitions, -1
    for number in range(700):
        is_row = generator.random() < row_share
        event = {"id": str(number), "features": {"x": 1.0} if is_row else None, "label": "a"}
        key = generator.choice([None, b"", b"%d" % number])
        time_ms = generator.choice([None, number + 1])
        messages.append(Message(event, key, time_ms, number))
        row += is_row
        partition = murmur2(key, partitions) if key else row % partitions
        time_ms = time_ms or 1_700_000_000_000 + row
        expected.append((offsets[partition], time_ms, key, event, partition, row, is_row, number))
        offsets[partition] += 1
    found = []
    for batch in batches(messages, partitions, 0.2):
        assert batch.is_row[-1] or not batch.is_row.any()
        for share in batch.by_model(min(partitions, 2)):
            events = map(json.loads, share.records.values)
            found += zip(*share.records[:3], events, *share[1:5], strict=True)
    assert sorted(found, key=lambda message: message[-1]) == expected


def test_a_table_that_precedes_every_row_is_taken_in_large_batches():
    table = [SideMessage(1, 1, None, b"{}", None)] * 10_000
    rows = [Message({"id": "1", "features": {}, "label": None}, None, 2, None)] * 100
    sizes = [len(it.rows) for it in batches([*table, *rows], 1, 0.5)]
    assert sum(sizes) == 10_100 and len(sizes) < 15 and max(sizes) <= 4096


@pytest.mark.parametrize("header", ["word,id,x,label", "é,n,x,label", '"a""b",id,x,label'])
def test_a_table_s_runs_are_sent_as_its_events_are(tmp_path, header):
    def cells(row):
        number, label = "" if row % 7 else row / 3, "c" if row == 4000 else ["a", "b", ""][row % 3]
        return f"ü{row % 5},{row if row % 300 else ''},{'odd' if row == 3000 else number},{label}"

    def sent(in_runs):
        source, warnings = open_source(path, warn=lambda it: warnings.append(it)), []
        items = list(source.in_runs() if in_runs else source)
        assert any(isinstance(it, EventRun) for it in items) == in_runs
        messages = (
            it if isinstance(it, EventRun) else next(scheduled([it], Schedule())) for it in items
        )
        columns = ((*it.records[:4], *it[1:]) for it in batches(messages, 3, 0.5))
        return [row for it in columns for row in zip(*it, strict=True)], warnings, source.rows_read

    path = tmp_path / "table.csv"
    path.write_text("\n".join([header, *map(cells, range(9000))]), "utf-8")
    assert sent(in_runs=True) == sent(in_runs=False)


def test_a_report_s_small_batches_change_no_figure():
    events = list(open_source("sea:rows=3000"))
    quick, fine = (evaluate(events, label_delay=300, for_report=it) for it in (False, True))
    assert len(fine.history.weights) > 100 > len(quick.history.weights)
    assert quick.live_quality == fine.live_quality
    assert quick.live_quality.estimated_precision is not None
    for figure in ("accuracy", "average_precision", "log_loss", "alert_count"):
        assert quick.summary()[figure] == pytest.approx(fine.summary()[figure], rel=1e-12)
