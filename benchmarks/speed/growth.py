"""Time and memory of `bodl evaluate` as one thing about a generated stream grows tenfold."""

import csv
import json
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.support.report import Run, table
from benchmarks.support.usage import Usage, bodl_usage

_START_S, _SPAN_S = 1_700_000_000, 30 * 86_400
_DEVICES, _DELAY = 2000, "1h"


@dataclass(frozen=True)
class Shape:
    events: int
    customers: int
    pairs: int  # Of a customer and a device.
    classes: int = 2
    context: int = 0
    table_rows: int = 0


def _write(path: Path, header: str, columns: Iterable[Sequence[object]]) -> str:
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header.split())
        writer.writerows(zip(*columns, strict=True))
    return json.dumps(str(path))


def _command(shape: Shape, folder: Path) -> list[str]:
    """Writes the files. A pair's first use bears on the label, so that history keeps pairs."""
    random, count = np.random.default_rng(0), shape.events

    def times(count: int) -> np.ndarray:
        return _START_S + np.sort(random.integers(_SPAN_S, size=count))

    def customers(numbers: Iterable[int]) -> list[str]:
        return [f"c{it}" for it in numbers]

    pairs = random.permutation(np.arange(count) % shape.pairs)
    owners, turns = pairs % shape.customers, pairs // shape.customers
    devices = [f"d{it}" for it in (owners * 7 + turns) % _DEVICES]
    is_new = np.isin(np.arange(count), np.unique(pairs, return_index=True)[1])
    amounts = random.random(count).round(4)
    labels = ((amounts + is_new) * shape.classes / 2).astype(int) % shape.classes
    events = folder / "events.csv"
    columns = times(count), customers(owners), devices, amounts, [f"k{it}" for it in labels]
    _write(events, "time customer device amount label", columns)

    config = ['time-field = "time"', 'entity = ["customer", "device"]']
    if count := shape.context:
        users = customers(random.integers(shape.customers, size=count))
        columns = times(count), users, random.choice(["login", "failure", "reset"], count)
        path = _write(folder / "context.csv", "time customer kind", columns)
        config += ["[[context]]", f"file = {path}", 'time-field = "time"']
        config.append('join = { customer = "customer" }')
    if count := shape.table_rows:
        columns = customers(range(count)), random.integers(18, 90, count), random.random(count)
        path = _write(folder / "table.csv", "customer age score", columns)
        config += ["[[tables]]", f"file = {path}", 'join = { customer = "customer" }']
    (folder / "app.toml").write_text("\n".join(config))
    return ["evaluate", str(events), "--config", str(folder / "app.toml"), "--label-delay", _DELAY]


def _usage(shape: Shape) -> Usage:
    with tempfile.TemporaryDirectory() as folder:
        return bodl_usage(*_command(shape, Path(folder)))


def tables(run: Run) -> dict[str, str]:
    unit = run.size(20_000, 100)
    usual = Shape(events=10 * unit, customers=unit // 10, pairs=unit)
    few_events = replace(usual, events=2 * unit)
    # By title: the fields of the shape that grow, and the shape before they do.
    cases = {
        "Entities": (("customers", "pairs"), replace(usual, customers=unit)),
        "Pairs": (("pairs",), usual),
        "Context records": (("context",), replace(few_events, context=5 * unit)),
        "Table rows": (("table_rows",), replace(few_events, table_rows=5 * unit)),
        "Classes": (("classes",), replace(few_events, classes=10)),
    }
    _usage(Shape(100, 10, 10, context=10, table_rows=10))  # It may have to compile.
    lines = []
    for title, (fields, small) in cases.items():
        large = replace(small, **{it: 10 * getattr(small, it) for it in fields})
        before, after = _usage(small), _usage(large)
        counts = [getattr(it, fields[0]) for it in (small, large)]
        seconds, peaks = (before.cpu_s, after.cpu_s), (before.peak_bytes, after.peak_bytes)
        lines.append(
            [
                title,
                f"{small.events:,}",
                " to ".join(f"{it:,}" for it in counts),
                " to ".join(f"{it:.1f}" for it in seconds),
                f"{after.cpu_s / before.cpu_s:.2f}",
                " to ".join(f"{it / 1e6:,.0f}" for it in peaks),
                f"{(peaks[1] - peaks[0]) / (counts[1] - counts[0]):,.0f}",
            ]
        )
    figures = ["CPU s", "Time, against the first", "Peak MB", "Bytes for each one more"]
    return {"growth": table(["What grows", "Events", "Count", *figures], lines)}
