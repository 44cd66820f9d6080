"""Which column is the label, which the id, and which are features."""

import unicodedata
from collections.abc import Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase

from bodl_producers.errors import SourceError, listed, quoted
from bodl_producers.options import SourceOptions
from bodl_schemas.envelope import INSIDE

LABEL_NAMES = ("label", "class", "target")
_ROW_INDEX = ("", "unnamed:_0")  # What pandas and R call the row numbers that they write.


def folded(name: str) -> str:
    """A name as it is compared: `Is Fraud ` and `is_fraud` are the same."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().split())


class Fields:
    def __init__(self, names: Sequence[str], options: SourceOptions) -> None:
        # A table's columns are sent inside `features`, so a pattern may call them by that path.
        prefix = "" if any(folded(name).startswith(INSIDE) for name in names) else INSIDE
        self._chosen = [folded(pattern).removeprefix(prefix) for pattern in options.features]
        self._ignored = [folded(pattern).removeprefix(prefix) for pattern in options.ignore]
        self.label_is_guessed = False
        self.id = _choose(names, options.id_field, "--id-field", ("id",))
        self.label = _choose(names, options.label_field, "--label-field", LABEL_NAMES)
        if options.id_field is None and self.id == self.label:
            self.id = None
        for flag, given, patterns in (
            ("--features", options.features, self._chosen),
            ("--ignore", options.ignore, self._ignored),
        ):
            for asked, pattern in zip(given, patterns, strict=True):
                if not any(_matches(name, pattern) for name in names):
                    raise _unknown(asked, flag, names)
        if self.label is None and not options.unlabelled:
            ignored = self._ignored
            rest = [n for n in names if n != self.id and not any(_matches(n, p) for p in ignored)]
            self.label = rest[-1] if rest else None
            self.label_is_guessed = True
        if not any(map(self.is_feature, names)):
            raise SourceError(
                f"no column is left as a feature among {listed(names)}. It needs at least one "
                "beside the label, separated by commas, semicolons or tabs."
            )

    def is_feature(self, name: str) -> bool:
        chosen, ignored = self._chosen, self._ignored
        # The label is no feature in any spelling: JSON's keys may vary from row to row.
        is_label = self.label is not None and folded(name) == folded(self.label)
        if is_label or name == self.id or any(_matches(name, each) for each in ignored):
            return False
        if chosen:
            return any(_matches(name, pattern) for pattern in chosen)
        return folded(name) not in _ROW_INDEX


def _matches(name: str, pattern: str) -> bool:
    """A folded pattern names a field, all that is nested in it, or several by `*`."""
    path = folded(name)
    return any(
        spelling == pattern or spelling.startswith(pattern + ".") or fnmatchcase(spelling, pattern)
        for spelling in (path, path.removeprefix(INSIDE))
    )


def _choose(names: Sequence[str], asked: str | None, flag: str, usual: Sequence[str]) -> str | None:
    for wanted in usual if asked is None else (asked, INSIDE + asked):
        if wanted in names:
            return wanted
        for name in names:
            if folded(name) == folded(wanted):
                return name
    if asked is not None:
        raise _unknown(asked, flag, names)
    return None


def _unknown(asked: str, flag: str, names: Sequence[str]) -> SourceError:
    near = get_close_matches(asked, names, 1)
    remedy = f"Did you mean {quoted(near[0])}?" if near else f"Choose among {listed(names)}."
    return SourceError(f"it has no column {quoted(asked)}, which {flag} names. {remedy}")
