"""`bodl evaluate` on the real event streams, against the peer's features and LightGBM's refits."""

import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.support import peer
from benchmarks.support.event_streams import STREAMS, EventStream
from benchmarks.support.report import Run, table
from benchmarks.support.usage import Usage, bodl_usage, usage


def _ours(stream: EventStream) -> Usage:
    return bodl_usage("evaluate", str(stream.path), *stream.options, "--json")


def _seconds(stream: EventStream) -> list[float]:
    """CPU time of bodl, of the peer's features and of its refits."""
    ours = _ours(stream)
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "features.npz"), Path(folder, "result.npz")
        commands = peer.event_stream_commands("lightgbm", stream, *files)
        return [it.cpu_s for it in (ours, *map(usage, commands))]


def tables(run: Run) -> dict[str, str]:
    streams = run.size(list(STREAMS.values()), [replace(STREAMS["football"], limit=1000)])
    _ours(replace(streams[0], limit=1000))  # It may have to compile.
    lines = []
    for stream in streams:
        ours, *theirs = _seconds(stream)
        seconds = (f"{it:.1f}" for it in (ours, *theirs))
        lines.append([stream.name, f"{len(stream.truth):,}", *seconds, f"{ours / sum(theirs):.2f}"])
    header = ["Stream", "Rows", "bodl, CPU s", "Peer's features", "Peer's refits", "bodl over peer"]
    return {"evaluate-cost": f"{table(header, lines)}\n\n{peer.versions('lightgbm')}."}
