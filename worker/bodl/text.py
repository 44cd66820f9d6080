"""Text that came from a stream or a file, made fit to show."""

import re

# Control characters, line separators, marks that reorder text, and lone surrogates.
_UNSAFE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def printable(text: str, limit: int | None = None) -> str:
    """One line that a terminal shows rather than obeys, cut to about `limit` characters.

    Rich would still read markup in it: wrap it in `rich.text.Text`.
    """
    if limit is not None and len(text) > limit:
        text = text[:limit] + "..."
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def printable_json(line: str) -> str:
    """One line of JSON with the same meaning, and nothing in it that a terminal obeys."""
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", line)


def quantity(number: float) -> str:
    """To four digits or so, whatever its unit."""
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e15 else f"{number:.4g}"
