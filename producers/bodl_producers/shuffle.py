"""A seeded shuffle of any number of events, in constant memory."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from random import Random

import msgspec

from bodl_producers.errors import SourceError
from bodl_schemas import Event


def shuffled(events: Iterable[Event], seed: int) -> Iterator[Event]:
    """Give each event a random place, and let SQLite sort them in a temporary file."""
    draw = Random(seed).random
    encode, decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode
    try:
        with closing(sqlite3.connect("", check_same_thread=False)) as spill:
            spill.execute("CREATE TABLE events (place REAL, event BLOB)")
            rows = ((draw(), encode(event)) for event in events)
            spill.executemany("INSERT INTO events VALUES (?, ?)", rows)
            spill.execute("CREATE INDEX by_place ON events (place)")
            for (event,) in spill.execute("SELECT event FROM events ORDER BY place, rowid"):
                yield decode(event)
    except sqlite3.OperationalError as error:
        raise SourceError(
            f"Shuffling needs a temporary copy of the rows, and writing it failed ({error}). "
            "Point TMPDIR at a folder with room."
        ) from error
