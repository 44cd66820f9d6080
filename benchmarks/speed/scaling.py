"""How the worker's cost changes with partitions, workers, late labels and the stream's length."""

import statistics

from benchmarks.support.plots import bar_panels
from benchmarks.support.report import Run, table
from benchmarks.support.rig import Pace, interleaved, local_rig, messages, ratios, spread
from harness.streams import load

DELAY = 1000


def tables(run: Run) -> dict[str, str]:
    stream = load("elec2")[: run.size(None, 5000)]
    count = run.size(4 * len(stream), 25_000)
    longer = run.size(6, 2)
    values = messages(stream, longer * count, "avro")
    late = messages(stream, count + DELAY, "avro", DELAY)
    with local_rig() as rig:

        def pace(records: int = count, **layout: int) -> Pace:
            return Pace.of(rig.drain(rig.worker, values, records, **layout))

        long = [pace(longer * count)]  # First, as it also warms the broker's JVM up.
        cases = {
            "plain": pace,
            "eight": lambda: pace(partitions=8),
            "many": lambda: pace(partitions=64),
            "two workers": lambda: pace(partitions=8, copies=2),
            "late": lambda: Pace.of(rig.drain(rig.worker, late, 2 * count), 2),
        }
        plain, eight, many, two_workers, late_labels = interleaved(cases, run.size(3, 1)).values()
    paces = {
        "Partitions": {"1": plain, "8": eight, "64": many},
        "Workers, 8 partitions": {"1": eight, "2": two_workers},
        "Labels": {"at once": plain, f"{DELAY:,} late": late_labels},
        "Records": {f"{count:,}": plain, f"{longer * count:,}": long},
    }

    def median(rounds: list[Pace]) -> Pace:
        return Pace(*map(statistics.median, zip(*rounds, strict=True)))

    def against_first(rounds: list[Pace], first: list[Pace]) -> str:
        is_paired = rounds is not first and len(rounds) == len(first)
        return spread(ratios(first, rounds), ".2f") if is_paired else ""

    panels = {
        title: {
            case: {"wall clock": 1e6 / it.per_second, "workers' CPU": it.cpu_microseconds}
            for case, it in zip(cases, map(median, cases.values()), strict=True)
        }
        for title, cases in paces.items()
    }
    bar_panels(run.plots / "scaling.svg", "µs a record", panels)
    rows = [
        [
            title,
            case,
            *Pace.cells(it)[:2],
            f"{median(it).resident_mb:.0f}",
            against_first(it, next(iter(cases.values()))),
        ]
        for title, cases in paces.items()
        for case, it in cases.items()
    ]
    header = [
        "What varies",
        "Case",
        "Records/s",
        "CPU µs",
        "Resident MB",
        "Time, against the first",
    ]
    return {"scaling": table(header, rows, 2)}
