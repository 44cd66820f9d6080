"""Ten thousand simulated schedules of faults, and how many of them notice a planted bug."""

import multiprocessing
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor

from benchmarks.support.report import Run, table
from harness.simulation.planted import BUGS
from harness.simulation.schedule import SHAPES, Outcome, simulate

_SEEDS_AT_ONCE = 100
_COUNTS = ("faults", "lost_answers", "commits", "restores")


def _outcomes(first: int) -> tuple[list[Outcome], float]:
    began = time.process_time()
    seeds = range(first, first + _SEEDS_AT_ONCE)
    return [it._replace(events=[]) for it in simulate(seeds)], time.process_time() - began


def _caught(bug_index: int, count: int) -> int:
    with BUGS[bug_index]():
        return sum(it.failure is not None for it in simulate(range(count)))


def tables(run: Run) -> dict[str, str]:
    count, planted = run.size((10_000, 1000), (200, 50))
    totals: dict[tuple, Counter[str]] = defaultdict(Counter)
    failed, cpu_s = [], 0.0
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
        for outcomes, seconds in pool.map(_outcomes, range(0, count, _SEEDS_AT_ONCE)):
            cpu_s += seconds
            for it in outcomes:
                totals[it.shape].update({name: getattr(it, name) for name in _COUNTS})
                totals[it.shape].update(schedules=1, failed=it.failure is not None)
                failed += [it.seed] if it.failure else []
        caught = list(pool.map(_caught, range(len(BUGS)), [planted] * len(BUGS)))
    header = ("App", "Schedules", "Faults", "Lost answers", "Commits", "Restores", "Failed")
    rows = [
        [shape, *(f"{totals[shape][name]:,}" for name in ("schedules", *_COUNTS, "failed"))]
        for shape in SHAPES
    ]
    text = f"The {count:,} schedules took {cpu_s:.0f} s of CPU time."
    if failed:
        text += f" Replay one of {failed[:10]} with `python -m harness.simulation SEED`."
    bugs = table(
        ("Planted bug", f"Failed, of {planted:,}"),
        [(bug.__doc__, found) for bug, found in zip(BUGS, caught, strict=True)],
    )
    return {"simulation": f"{table(header, rows)}\n\n{text}\n\n{bugs}"}
