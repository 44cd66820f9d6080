"""Settles which columns the options mean, and guesses the label where they name none."""

import sys
from collections.abc import Collection, Sequence
from dataclasses import replace
from difflib import get_close_matches

from bodl_producers.cells.values import plain
from bodl_producers.errors import SourceError, Warn, listed, quoted
from bodl_producers.options import SourceOptions
from bodl_schemas.fields import INSIDE, FieldRoles, folded, matches

LABEL_NAMES = ("label", "class", "target")
_DEEPEST = 200  # The most that a worker can be told to take.


def given_roles(options: SourceOptions) -> FieldRoles:
    """The roles as far as they are known before any row is read."""
    return FieldRoles(
        label_field=options.label_field,
        id_field=options.id_field,
        features=options.features,
        ignore=options.ignore,
        wanted=options.wanted,
        time_field=options.time_field,
        codes=options.codes,
        mentioned=(*options.numeric, *options.events.conditions, options.label_id_field or "id"),
        max_depth=options.max_depth or _DEEPEST,
        max_features=sys.maxsize,
        in_file=True,
        convert=plain,
    )


def find_roles(paths: Sequence[str], options: SourceOptions) -> FieldRoles:
    identifier = _choose(paths, options.id_field, "--id-field", ("id",))
    label = _choose(paths, options.label_field, "--label-field", LABEL_NAMES)
    if options.id_field is None and identifier == label:
        identifier = None
    # A table's columns are sent inside `features`, so a pattern may call them by that path.
    prefix = "" if any(path.startswith(INSIDE) for path in paths) else INSIDE
    features, ignore = (
        [p[len(prefix) :] if folded(p).startswith(prefix) else p for p in it]
        for it in (options.features, options.ignore)
    )
    for flag, patterns in (
        ("--features", features),
        ("--ignore", ignore),
        ("--numeric", options.numeric),
        ("--excel-dates", options.excel_dates),
        ("--time-field", [options.time_field] if options.time_field else []),
        ("--entity, --categorical or --text", options.as_text),
    ):
        for pattern in patterns:
            if not any(is_named([pattern], path) for path in paths):
                raise _unknown(pattern, flag, paths)
    if label is None and not options.unlabelled:
        taken = [*ignore, *options.wanted]
        label = next(
            (p for p in reversed(paths) if p != identifier and not is_named(taken, p)), None
        )
    roles = replace(
        given_roles(options),
        label_field=label,
        id_field=identifier,
        features=features,
        ignore=ignore,
    )
    if not roles.split(dict.fromkeys(paths, 0))[1]:
        raise SourceError(
            f"no column is left as a feature among {listed(paths)}. It needs at least one "
            "beside the label, separated by commas, semicolons or tabs."
        )
    return roles


def is_named(patterns: Sequence[str], path: str) -> bool:
    """Whether a pattern names the column, with or without `features.` before it."""
    return matches(patterns, path, path.removeprefix(INSIDE))


def is_guess(label: str, options: SourceOptions) -> bool:
    return options.label_field is None and folded(label) not in LABEL_NAMES


def mention_guess(
    label: str,
    features: Collection[str],
    options: SourceOptions,
    warn: Warn,
    usual: str | None = None,
) -> None:
    """`usual` is another column, if the label more usually stands there."""
    rivals = [name for name in features if folded(name) in LABEL_NAMES]
    if is_guess(label, options):
        warn(f"its last column, {quoted(label)}, is the label. --label-field names another.")
    elif (rivals := rivals or ([usual] if usual else [])) and options.label_field is None:
        warn(
            f"{quoted(label)} is taken for the label, and {listed(rivals)} for a feature. "
            "Name the label with --label-field, and --ignore any column that gives it away."
        )


def _choose(paths: Sequence[str], asked: str | None, flag: str, usual: Sequence[str]) -> str | None:
    for wanted in usual if asked is None else (asked, INSIDE + asked):
        if alike := [path for path in paths if folded(path) == folded(wanted)]:
            return wanted if wanted in alike else alike[0]
    if asked is not None:
        raise _unknown(asked, flag, paths)
    return None


def _unknown(asked: str, flag: str, paths: Sequence[str]) -> SourceError:
    near = get_close_matches(asked, paths, 1)
    remedy = f"Did you mean {quoted(near[0])}?" if near else f"Choose among {listed(paths)}."
    return SourceError(f"it has no column {quoted(asked)}, which {flag} names. {remedy}")
