"""Runs benchmark sections, and writes their tables and plots into the docs."""

import argparse
import importlib
import sys
import tempfile
import time
import traceback
from pathlib import Path

from benchmarks.support import peer
from benchmarks.support.report import DOCS, Run, publish

# Each is a module with `tables(run: Run) -> dict[marker, Markdown]`.
_GROUPS = {
    "accuracy": "real_streams numbers raw_events classic unseen rare late_labels history answers "
    "label_options paper ablation bilevel detectors alerts estimates exported_features",
    "speed": "learner shapes headline shop worker reading latency serve scaling models "
    "pending table_rows evaluate_cost growth",
    "faults": "simulation chaos chaos_brokers chaos_restore standby chaos_snapshots chaos_memory",
}
SECTIONS = {name: group for group, names in _GROUPS.items() for name in names.split()}
# For those who tune the code. They are printed, and have no place in the docs.
_PRINTED_ONLY = {
    "table-rows",
    "floor",
    "outside",
    "sizes",
    "history-precision",
    "estimates-by-stream",
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="+", choices=(*SECTIONS, "all"))
    parser.add_argument(
        "--quick", action="store_true", help="a small trial run that leaves the docs alone"
    )
    parser.add_argument(
        "--update-peers", action="store_true", help="first install the peers' newest releases"
    )
    parser.add_argument(
        "--keep-peers",
        action="store_true",
        help="refresh only bodl's accuracy, and keep the peers' published figures",
    )
    options = parser.parse_args()
    if options.keep_peers and (options.quick or options.update_peers):
        parser.error("--keep-peers goes with neither --quick nor --update-peers")
    if options.update_peers:
        peer.install()
    plots = Path(tempfile.mkdtemp(prefix="bodl-plots-")) if options.quick else DOCS / "plots"
    run = Run(options.quick, plots, options.keep_peers)

    failed = []
    for name in SECTIONS if "all" in options.sections else options.sections:
        started = time.monotonic()
        try:
            tables = importlib.import_module(f"benchmarks.{SECTIONS[name]}.{name}").tables(run)
            for marker, text in tables.items():
                print(f"\n## {marker}\n\n{text}", flush=True)
            if not options.quick:
                published = {it: text for it, text in tables.items() if it not in _PRINTED_ONLY}
                publish(name + " --keep-peers" * options.keep_peers, published)
        except Exception:  # One broken section must not cost the others their long runs.
            traceback.print_exc()
            failed.append(name)
        print(f"\n{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
    if options.quick and any(plots.iterdir()):
        print(f"The plots are in {plots}", file=sys.stderr)
    if failed:
        print(f"These sections failed: {', '.join(failed)}", file=sys.stderr)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
