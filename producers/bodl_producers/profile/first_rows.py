"""The first rows of a source, from which its layout and its columns' kinds are told."""

from collections.abc import Callable, Iterator
from typing import TypeVar

SAMPLE_ROWS = 1000
_SAMPLE_SIZE = 2_000_000  # About this many characters, however wide the rows are.

T = TypeVar("T")


def take_sample(rows: Iterator[T], size: Callable[[T], int], most: int = SAMPLE_ROWS) -> list[T]:
    sample, total = [], 0
    for row in rows:
        sample.append(row)
        total += size(row)
        if len(sample) == most or total > _SAMPLE_SIZE:
            break
    return sample
