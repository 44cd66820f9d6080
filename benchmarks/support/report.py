"""Markdown tables, and their places between `<!-- name -->` and `<!-- /name -->` in the docs."""

import os
import platform
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

DOCS = Path(__file__).parents[2] / "docs"
Size = TypeVar("Size")


@dataclass(frozen=True)
class Run:
    quick: bool
    plots: Path

    def size(self, full: Size, quick: Size) -> Size:
        return quick if self.quick else full


def table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> str:
    """Columns past the first `text_columns` hold figures, and are aligned to the right."""
    rule = ["---" if column < text_columns else "---:" for column in range(len(header))]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, rule, *rows])


def percent(share: float | None, digits: int = 2) -> str:
    return "" if share is None else f"{100 * share:.{digits}f}"


def hardware() -> str:
    processor = platform.processor() or platform.machine()
    if (cpuinfo := Path("/proc/cpuinfo")).exists():
        text = cpuinfo.read_text()
        if found := re.search(r"model name\s*: (.*)", text):
            processor = found[1] + (" with AVX-512" if "avx512f" in text else "")
    system = f"{platform.system()}, Python {platform.python_version()}"
    return f"{processor}, {os.cpu_count()} cores, {system}"


def publish(section: str, tables: dict[str, str], docs: Path = DOCS) -> None:
    """Replace what stands between each table's markers, in whichever page has them."""
    for position, (marker, text) in enumerate(tables.items(), 1):
        if position == len(tables):
            text += f"\n\n<sub>`python -m benchmarks {section}` on {hardware()}.</sub>"
        opening, closing = f"<!-- {marker} -->", f"<!-- /{marker} -->"
        for page in sorted(docs.rglob("*.md")):
            before, _, rest = page.read_text(encoding="utf-8").partition(opening)
            _, found, after = rest.partition(closing)
            if found:
                page.write_text(f"{before}{opening}\n{text}\n{closing}{after}", encoding="utf-8")
                break
        else:
            raise LookupError(f"No page in {docs} has {opening} and {closing}. Add them to one.")
