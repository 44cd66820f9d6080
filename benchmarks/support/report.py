"""Markdown tables, and their places between `<!-- name -->` and `<!-- /name -->` in the docs."""

import os
import platform
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
Size = TypeVar("Size")
Cells = list[str]


@dataclass(frozen=True)
class Run:
    quick: bool
    plots: Path
    keep_peers: bool = False  # Their cells are copied from the docs, and they are not run.

    def size(self, full: Size, quick: Size) -> Size:
        return quick if self.quick else full

    def peer_cells(
        self, marker: str, row: Sequence[str], columns: Iterable[str], compute: Callable[[], Cells]
    ) -> Cells:
        """The peers' part of the row that begins with these cells."""
        return published_cells(marker, row, columns) if self.keep_peers else compute()

    def peer_versions(self, marker: str, compute: Callable[[], str]) -> str:
        """The line under a table."""
        return _published(marker).split("\n\n")[1] if self.keep_peers else f"{compute()}."


def table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> str:
    """Columns past the first `text_columns` hold figures, and are aligned to the right."""
    rule = ["---" if column < text_columns else "---:" for column in range(len(header))]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, rule, *rows])


def percent(share: float | None, digits: int = 2) -> str:
    return "" if share is None else f"{100 * share:.{digits}f}"


def best_in_bold(cells: Cells, best: Callable[[Iterable[float]], float] = max) -> Cells:
    """Judged as printed. A cell that holds no figure is left as it is."""
    figures = {it: float(it.rstrip("%")) for it in cells if re.fullmatch(r"[\d.]+%?", it)}
    return [f"**{it}**" if figures.get(it) == best(figures.values()) else it for it in cells]


def hardware() -> str:
    processor = platform.processor() or platform.machine()
    if (cpuinfo := Path("/proc/cpuinfo")).exists():
        text = cpuinfo.read_text()
        if found := re.search(r"model name\s*: (.*)", text):
            processor = found[1] + (" with AVX-512" if "avx512f" in text else "")
    system = f"{platform.system()}, Python {platform.python_version()}"
    return f"{processor}, {os.cpu_count()} cores, {system}"


def _places(marker: str, root: Path) -> Iterator[tuple[Path, str, str, str]]:
    """Each page with these markers, and its text up to, between and from them."""
    opening, closing = f"<!-- {marker} -->", f"<!-- /{marker} -->"
    pages = sorted([*root.glob("README.md"), *root.glob("docs/**/*.md")])
    texts = {page: page.read_text(encoding="utf-8") for page in pages}
    marked = [page for page in pages if closing in texts[page].partition(opening)[2]]
    if not marked:
        raise LookupError(f"No page in {root} has {opening} and {closing}. Add them to one.")
    for page in marked:
        before, _, rest = texts[page].partition(opening)
        between, _, after = rest.partition(closing)
        yield page, before + opening, between.strip(), closing + after


def _published(marker: str, root: Path = ROOT) -> str:
    return next(_places(marker, root))[2]


def published_cells(
    marker: str, row: Sequence[str], columns: Iterable[str], root: Path = ROOT
) -> Cells:
    """Without their bold. An empty first cell stands for the one above it."""
    lines = _published(marker, root).replace("**", "").split("\n\n")[0].splitlines()
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    first = ""
    for cells in rows:
        first = cells[0] or first
        if [first, *cells[1 : len(row)]] == list(row):
            return [cells[header.index(column)] for column in columns]
    raise LookupError(f"The table {marker} has no row {row}. Run it without --keep-peers.")


def publish(arguments: str, tables: dict[str, str], root: Path = ROOT) -> None:
    """Replace what stands between each table's markers, in every page that has them."""
    for position, (marker, text) in enumerate(tables.items(), 1):
        if position == len(tables):
            text += f"\n\n<sub>`python -m benchmarks {arguments}` on {hardware()}.</sub>"
        for page, before, _, after in _places(marker, root):
            page.write_text(f"{before}\n{text}\n{after}", encoding="utf-8")
