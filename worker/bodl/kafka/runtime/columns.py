"""From the client's messages to a task's columns, with no Python step per record."""

from operator import itemgetter
from typing import Any

from confluent_kafka import Message

from bodl.read.headers import compacted
from bodl.read.records import Records


def _headers(messages: list[Any]) -> list[Any]:
    found: list[Any] = []
    unread = map(Message.headers, messages)
    while len(found) < len(messages):
        try:
            found.extend(unread)
        except (SystemError, UnicodeDecodeError):
            # The client fails on a name that is not UTF-8, and keeps a half-built list.
            messages[len(found)].set_headers([])
            found.append([])
    return found


def to_records(messages: list[Message]) -> Records:
    offsets: list[Any] = list(map(Message.offset, messages))
    return Records(
        offsets,
        list(map(itemgetter(1), map(Message.timestamp, messages))),
        list(map(Message.key, messages)),
        list(map(Message.value, messages)),
        compacted(_headers(messages)),
    )
