"""A batch of decoded records, and why some of them could not be used."""

from enum import StrEnum
from typing import NamedTuple

from bodl.learner.features import Features

# These keep a prediction, which repeats the key and the id and names every class, in one message.
MAX_KEY_BYTES = 64 * 2**10
MAX_ID_BYTES = 1024
MAX_CLASS_BYTES = 512
MAX_NAME_LENGTH = 1024  # Of a dotted path. Unbounded, one long parent would be copied per child.


class Reason(StrEnum):
    EMPTY = "empty"
    UNDECODABLE = "undecodable"
    UNKNOWN_SCHEMA = "unknown-schema"
    TOO_LARGE = "too-large"
    TOO_DEEP = "too-deep"
    TOO_MANY_FEATURES = "too-many-features"
    TOO_MANY_CLASSES = "too-many-classes"
    BAD_FEATURES = "bad-features"
    BAD_ID = "bad-id"
    BAD_LABEL = "bad-label"


class Rejection(Exception):
    """The sender's mistake. It costs one record, where ours stop the worker."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message


class Inputs(NamedTuple):
    """One entry per record. A rejected record has neither features nor a label."""

    features: Features  # Row i is record i's.
    has_features: list[bool]  # True even if all of them are null.
    ids: list[str]  # Empty where there is none. Ids and labels never hold a NUL.
    labels: list[str | None]
    rejected: dict[int, Rejection]
