"""Benchmarks by name: from a local copy, else from the cache, else downloaded."""

import gzip
import os
import struct
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from bodl_producers.datasets.catalogue import DATASETS, Dataset
from bodl_producers.datasets.download import OnDownload, fetch
from bodl_producers.errors import SourceError, Warn
from bodl_producers.events import ColumnsRead, table_events
from bodl_producers.formats.file import File
from bodl_producers.formats.rows import TextTable
from bodl_producers.options import SourceOptions
from bodl_schemas import Event
from bodl_schemas.fields import folded


def download_dir() -> Path:
    """`datasets` in bodl's cache folder. It may not exist yet."""
    if chosen := os.environ.get("BODL_CACHE_DIR"):
        return Path(chosen, "datasets")
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "bodl/datasets")


def _folder(data_dir: Path | None) -> Path | None:
    chosen = data_dir or os.environ.get("BODL_DATA_DIR")
    if chosen and not os.path.isdir(chosen):
        raise SourceError(f"BODL_DATA_DIR names {chosen}, which is no folder. Correct or unset it.")
    return Path(chosen) if chosen else None


def locate(name: str) -> list[Path] | None:
    """The benchmark's files, if they are all on this machine. Their hashes are not checked."""
    folder = _folder(None)
    if folder and (table := folder / f"{name}.csv.gz").is_file():
        return [table]
    folders = [folder, download_dir()] if folder else [download_dir()]
    found = [
        next((each / file.name for each in folders if (each / file.name).is_file()), None)
        for file in DATASETS[name].files
    ]
    return [path for path in found if path] if found and all(found) else None


def obtain(
    name: str, data_dir: Path | None = None, on_download: OnDownload | None = None
) -> list[Path]:
    """A local `NAME.csv.gz`, else the published files, checked and downloaded where needed."""
    folder = _folder(data_dir)
    if folder and (table := folder / f"{name}.csv.gz").is_file():
        return [table]
    if not DATASETS[name].files:
        raise SourceError(
            f"it has no public address. Put {name}.csv.gz in a folder and name that in "
            "BODL_DATA_DIR."
        )
    paths = []
    for file in DATASETS[name].files:
        if not (folder and (path := folder / file.name).is_file()):
            path = fetch(file, download_dir(), on_download)
        elif not file.matches(path):
            raise SourceError(
                f"{path} does not have the published hash, {file.digest}. Remove it to download "
                "the original, or give its path to read it as it is."
            )
        paths.append(path)
    return paths


class Benchmark:
    """The rows in their published order, alike from the originals and from `NAME.csv.gz`."""

    def __init__(self, name: str, options: SourceOptions, warn: Warn, read: ColumnsRead) -> None:
        self._columns_read = read
        self._name = name
        self._dataset = DATASETS[name]
        self._options = options
        self._warn = warn
        self._table: File | None = None
        self._rows = 0

    def share_read(self) -> float | None:
        return self._table.share_read() if self._table else self._rows / self._dataset.rows

    def events(self, on_download: OnDownload | None) -> Iterator[Event]:
        dataset, options = self._dataset, self._options
        paths = obtain(self._name, options.data_dir, on_download)
        for event in self._read(paths):
            self._rows += 1
            if dataset.normal_class and folded(options.label_field or "label") == "label":
                event["label"] = _attack_or_normal(event["label"], dataset, options.as_published)
            yield event
        if self._rows != dataset.rows:
            self._warn(
                f"{paths[0]} has {self._rows:,} rows, where the published set has {dataset.rows:,}."
            )

    def _read(self, paths: list[Path]) -> Iterator[Event]:
        names = [*self._dataset.features.split(), "label"]
        if paths[0].name == f"{self._name}.csv.gz":
            self._table = File(paths[0], self._options, self._warn, self._columns_read)
            return self._table.events()
        if len(paths) > 1:
            return table_events(
                _images(paths, names), self._options, self._warn, self._columns_read
            )
        options = replace(self._options, header=self._dataset.has_header)
        return File(paths[0], options, self._warn, self._columns_read).events(names)


def _attack_or_normal(label: str | None, dataset: Dataset, as_published: bool) -> str | None:
    if label is None:
        return None
    label = label.removesuffix(".")
    return label if as_published or label == dataset.normal_class else "attack"


def _images(paths: list[Path], names: list[str]) -> TextTable:
    """IDX files, in pairs of images and labels, as a table."""
    images = chain.from_iterable(map(read_idx, paths[0::2]))
    labels = chain.from_iterable(map(read_idx, paths[1::2]))
    numerals = [str(byte) for byte in range(256)]
    rows = (
        [numerals[b] for b in image + label] for image, label in zip(images, labels, strict=True)
    )
    return TextTable(names, enumerate(rows, 1))


def read_idx(path: Path) -> Iterator[bytes]:
    """Each item (an image or a label) of a gzipped IDX file of unsigned bytes."""
    with gzip.open(path) as file:
        dimensions = file.read(4)[3]
        count, *shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
        size = shape[0] * shape[1] if shape else 1
        for _ in range(count):
            yield file.read(size)
