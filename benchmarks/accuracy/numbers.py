"""Real event streams whose label is a number."""

import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.support import peer
from benchmarks.support.number_streams import STREAMS, Errors, NumberStream
from benchmarks.support.report import Cells, Run, percent, table
from bodl.text import quantity
from harness.scoring import on_all_cores

_FIRST_ROWS = 3000  # River's forest takes milliseconds for each.
_SIDE_ROWS = 10_000
_PEERS = {"lightgbm": "LightGBM", "river-forest": "River ARF", "river-linear": "River linear"}
_FIGURES = ("error", "in interval", "interval score")
_SIDE_INPUTS = """
[[context]]
file = "{folder}/weather.csv.gz"
time-field = "time"
join = {{ origin = "origin" }}

[[context]]
file = "{folder}/departures.csv.gz"
time-field = "time"
join = {{ tailnum = "tailnum", origin = "origin" }}

[[tables]]
file = "{folder}/planes.csv.gz"
join = {{ tailnum = "tailnum" }}
"""


def _cells(errors: Errors) -> Cells:
    mean_absolute, coverage, score = errors
    return [quantity(mean_absolute), f"{percent(coverage, 1)}%", quantity(score)]


def _ours(stream: NumberStream) -> Errors:
    return stream.errors(stream.bodl_estimates())


def _theirs(model: str, stream: NumberStream) -> Errors:
    return stream.errors(peer.on_number_stream(model, stream))


def side_inputs(flights: NumberStream) -> str:
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder) / "flights.toml"
        config.write_text(_SIDE_INPUTS.format(folder=flights.path.with_name("flight_delay_tables")))
        enriched = flights.errors(flights.bodl_estimates(["--config", str(config)]))
    rows = [["Flights alone", *_cells(_ours(flights))], ["With side inputs", *_cells(enriched)]]
    return table(["Inputs", *(it.capitalize() for it in _FIGURES)], rows)


def whole_streams(run: Run, ours: dict[NumberStream, Errors]) -> str:
    columns = [f"LightGBM: {it}" for it in _FIGURES]

    def row(stream: NumberStream) -> Cells:
        name = [stream.name]
        theirs = run.peer_cells(
            "numbers", name, columns, lambda: _cells(_theirs("lightgbm", stream))
        )
        return [*name, *_cells(ours[stream]), *theirs]

    return table(["Stream", *(f"bodl: {it}" for it in _FIGURES), *columns], map(row, ours))


def first_rows(run: Run, streams: list[NumberStream]) -> str:
    marker = "numbers-first-rows"

    def row(stream: NumberStream) -> Cells:
        def theirs() -> Cells:
            return [quantity(_theirs(model, stream).mean_absolute) for model in _PEERS]

        cells = run.peer_cells(marker, [stream.name], _PEERS.values(), theirs)
        return [stream.name, quantity(_ours(stream).mean_absolute), *cells]

    found = table(["Stream", "bodl", *_PEERS.values()], map(row, streams))
    return f"{found}\n\n{run.peer_versions(marker, lambda: peer.versions('lightgbm', 'river'))}"


def tables(run: Run) -> dict[str, str]:
    flights = run.size(STREAMS["flight_delay"], replace(STREAMS["flight_delay"], limit=1000))
    streams = run.size(list(STREAMS.values()), [flights])
    ours = dict(zip(streams, on_all_cores(_ours, streams), strict=True))
    beginnings = [replace(it, limit=run.size(_FIRST_ROWS, 1000)) for it in streams]
    return {
        "numbers": whole_streams(run, ours),
        "numbers-side-inputs": side_inputs(replace(flights, limit=run.size(_SIDE_ROWS, 1000))),
        "numbers-first-rows": first_rows(run, beginnings),
    }
