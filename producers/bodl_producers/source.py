"""A source of events: a file, standard input, a benchmark or a generator."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from difflib import get_close_matches
from itertools import chain, islice
from pathlib import Path
from typing import Any

from bodl_producers.cells.reading import Reading
from bodl_producers.datasets.benchmark import Benchmark
from bodl_producers.datasets.catalogue import DATASETS
from bodl_producers.datasets.download import OnDownload
from bodl_producers.datasets.generators import GENERATORS, parse_settings
from bodl_producers.errors import SourceError, Warn, quoted
from bodl_producers.events import ColumnsRead
from bodl_producers.formats.file import File
from bodl_producers.options import SourceOptions
from bodl_producers.profile.file_roles import find_roles
from bodl_producers.profile.label_column import warn_if_sorted
from bodl_producers.runs import EventRun
from bodl_producers.shuffle import shuffled
from bodl_schemas import Event
from bodl_schemas.rejection import Rejection

_MOST_WARNINGS = 20
_DEFAULT_SHUFFLE_SEED = 0


class Source:
    """Events in order. It can be iterated once, and reads only as far as it is iterated."""

    def __init__(
        self, name: str, options: SourceOptions, warn: Warn, on_download: OnDownload | None
    ) -> None:
        self.name = "standard input" if name == "-" else name
        self.rows_read = 0
        self.change_points: Sequence[int] = ()  # Known only for a generator in its own order.
        self._options = options
        if options.label_value is not None and options.label_id_field is None:
            raise SourceError(
                "--label-value is the class of the rows that are labels, and nothing tells those "
                "from events. Name the column in which they name an event with --label-id-field."
            )
        self._report = warn
        self._warnings, self._is_file = 0, False
        self._seed = options.shuffle
        self._rows: int | None = None
        self._share_read: Callable[[], float | None] = lambda: None
        self._columns_read = ColumnsRead()
        self._events = self._arranged(self._open(name, on_download))

    def __iter__(self) -> Iterator[Event]:
        return self._events

    def peek(self) -> list[Event]:
        """The next event, if there is one. It is still to come."""
        first = list(islice(self._events, 1))
        self._events = chain(first, self._events)
        return first

    def in_runs(self) -> Iterator[Event | EventRun]:
        """In place of `iter`. The same events, but the usual rows of a table come in runs."""
        is_whole = self._seed is None and self._options.limit is None
        self._columns_read.in_runs = self._is_file and is_whole
        return self._events

    def readings(self) -> dict[str, Reading]:
        """How each feature's column has been read, by its name."""
        return self._columns_read.readings()

    @property
    def skipped_rows(self) -> int:
        """Those that `where` has passed over so far."""
        return self._columns_read.skipped_rows

    def share_done(self) -> float | None:
        """How far the iteration has come, from 0 to 1, if that can be known."""
        totals = [total for total in (self._rows, self._options.limit) if total]
        shares = [self.rows_read / total for total in totals]
        if self._seed is None and (share := self._share_read()) is not None:
            shares.append(share)
        return min(1.0, max(shares)) if shares else None

    def _open(self, name: str, on_download: OnDownload | None) -> Iterator[Event]:
        options = self._options
        if name == "-" or (os.path.exists(name) and not os.path.isdir(name)):
            file = File(
                None if name == "-" else Path(name), options, self._warn, self._columns_read
            )
            self._share_read, self._is_file = file.share_read, True
            return file.events()
        if name in DATASETS:
            benchmark = Benchmark(name, options, self._warn, self._columns_read)
            self._share_read = benchmark.share_read
            if self._seed is None and DATASETS[name].shuffled and not options.as_published:
                self._seed = _DEFAULT_SHUFFLE_SEED
            return benchmark.events(on_download)
        generator, _, settings = name.partition(":")
        if generator in GENERATORS:
            chosen = parse_settings(generator, settings, default_rows=options.limit)
            self._rows = chosen.rows
            if self._seed is None:
                points = chosen.change_points
                end = min(points.stop, options.limit or points.stop)
                self.change_points = range(points.start, end, points.step)
            return _narrowed(GENERATORS[generator].events(chosen), options)
        raise _not_found(name)

    def _arranged(self, events: Iterator[Any]) -> Iterator[Any]:
        if self._seed is None:
            events = islice(events, self._options.limit)
            if not self._options.regression:
                events = warn_if_sorted(events, self._warn)
        else:
            events = islice(shuffled(self._counted(events), self._seed), self._options.limit)
        try:
            for event in events:
                self.rows_read += len(event.ids) if type(event) is EventRun else 1
                yield event
        except SourceError as error:
            raise SourceError(f"{self.name}: {error}") from error
        except Rejection as error:  # Of a table's header.
            raise SourceError(f"{self.name}: {error.message}") from error

    def _counted(self, events: Iterator[Event]) -> Iterator[Event]:
        rows = 0
        for event in events:
            rows += 1
            yield event
        self._rows = rows

    def _warn(self, sentence: str) -> None:
        self._warnings += 1
        if self._warnings <= _MOST_WARNINGS:
            self._report(f"{self.name}: {sentence}")
        elif self._warnings == _MOST_WARNINGS + 1:
            self._report(f"{self.name}: further warnings are left out.")


def open_source(
    source: str | os.PathLike[str],
    options: SourceOptions | None = None,
    *,
    warn: Warn = warnings.warn,
    on_download: OnDownload | None = None,
) -> Source:
    """Open a file, `-` for standard input, or a benchmark or generator by its name."""
    return Source(os.fspath(source), options or SourceOptions(), warn, on_download)


def _narrowed(events: Iterator[Event], options: SourceOptions) -> Iterator[Event]:
    """Apply the choice of columns to a generator's events."""
    if options.label_field not in (None, "label") or options.id_field not in (None, "id"):
        raise SourceError(
            "a generator's label and id are fixed. Drop --label-field and --id-field."
        )
    if options.where or options.labels:
        raise SourceError("a generator's rows are all events. Drop --where and --label-id-field.")
    if not (options.features or options.ignore or options.unlabelled):
        yield from events
    roles = None
    for event in events:
        assert isinstance(event["features"], dict)
        roles = roles or find_roles([*event["features"], "id", "label"], options)
        label = None if options.unlabelled else event["label"]
        yield {"id": event["id"], "features": roles.split(event["features"])[1], "label": label}


def _not_found(name: str) -> SourceError:
    if os.path.isdir(name):
        return SourceError(f"{quoted(name)} is a folder. Name a file in it.")
    near = get_close_matches(name.lower().partition(":")[0], [*DATASETS, *GENERATORS], 1)
    remedy = f"Did you mean {near[0]}?" if near else "Check the path, or see `bodl datasets`."
    return SourceError(f"There is no file, benchmark or generator {name!r}. {remedy}")
