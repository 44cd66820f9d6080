"""Sources of events (files, benchmarks and generators), and the producer that replays them."""

from bodl_producers.errors import SourceError
from bodl_producers.options import SourceOptions
from bodl_producers.source import Source, open_source

__all__ = ["Source", "SourceError", "SourceOptions", "open_source"]
