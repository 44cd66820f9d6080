"""Finding entries in a JSON log by their stable names, and never by the words of a sentence."""

import functools
import json
import re
from pathlib import Path

import bodl

_NAME = re.compile(r'(?:problem=|_warn\(\s*|log\.\w+\(\s*)"([\w-]+)"')


@functools.cache
def _known_names():
    paths = (
        *Path(bodl.__file__).with_name("kafka").rglob("*.py"),
        *Path(bodl.__file__).with_name("cli").glob("*.py"),
        *Path(bodl.__file__).with_name("serve").glob("*.py"),
        *Path(__file__).parent.glob("*.py"),
    )
    return {name for path in paths for name in _NAME.findall(path.read_text("utf-8"))}


def logged(text, name):
    """The entries whose `problem`, or whose one-word `event`, is `name`."""
    # A check that something was not logged would pass for ever under a wrong name.
    assert name in _known_names(), f"bodl.kafka logs nothing under the name {name!r}."
    entries = (json.loads(line) for line in text.splitlines() if line[:1] + line[-1:] == "{}")
    return [entry for entry in entries if entry.get("problem", entry["event"]) == name]
