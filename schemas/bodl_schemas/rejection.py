"""Why a record cannot be used. The reasons are those of the dead letters."""

from enum import StrEnum


class RejectionCause(StrEnum):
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
    BAD_WEIGHT = "bad-weight"


class Rejection(Exception):
    """The sender's mistake. It costs one record, where ours stop the worker."""

    def __init__(self, reason: RejectionCause, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message
