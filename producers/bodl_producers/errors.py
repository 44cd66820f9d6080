"""What goes wrong with a source, and how its text is shown."""

from collections.abc import Callable, Iterable

Warn = Callable[[str], None]
"""Takes one sentence about something that was read, but that the user should know of."""


class SourceError(Exception):
    """A source cannot be read or sent. The message names the cause and the remedy."""


def quoted(text: str) -> str:
    """Text from a file, short and free of control characters."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + rest
