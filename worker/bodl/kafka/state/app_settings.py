"""The options that an app remembers. Every progress record holds them.

A worker writes only the records of its own models, so the models' copies can differ for a while.
Each option therefore has the time of its last change, and the later change wins.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec

from bodl.learner.settings import ModelSettings


class Choice(msgspec.Struct, frozen=True, array_like=True):
    value: Any  # None once it has been unset.
    changed_at_ms: int


AppSettings = Mapping[str, Choice]
"""By the option's name, with underscores."""


class SettingsChanged(Exception):
    """Another worker has changed the app's settings since this one started."""

    def __init__(self, settings: AppSettings) -> None:
        self.settings = settings


def values_of(settings: AppSettings) -> dict[str, Any]:
    return {name: it.value for name, it in settings.items() if it.value is not None}


def merged(*copies: AppSettings) -> dict[str, Choice]:
    def order(entry: tuple[str, Choice]) -> tuple[str, int, str]:
        name, choice = entry
        return name, choice.changed_at_ms, repr(choice.value)  # A tie has one winner everywhere.

    return dict(sorted((entry for copy in copies for entry in copy.items()), key=order))


def changed(settings: AppSettings, values: Mapping[str, Any], now_ms: int) -> dict[str, Choice]:
    """With these values, as later changes than all before, whatever this machine's clock says."""
    at_ms = max([now_ms, *(it.changed_at_ms + 1 for it in settings.values())])
    before = values_of(settings)
    changes = {name: Choice(it, at_ms) for name, it in values.items() if it != before.get(name)}
    return merged(settings, changes)


def file_reference(name: str, text: str) -> dict[str, str]:
    """What is stored for a file. Its text, which may be long, is in the snapshots."""
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
    return {"file": name, "sha256": digest}


def shape_options(model: ModelSettings) -> dict[str, Any]:
    """The options that are fixed once a model exists. None stands for the default."""
    fixed = ("preset", "seed", "max_inputs", "max_entities", "regression")
    default, kinds = ModelSettings(), model.kinds
    return {
        **{
            it: None if (own := getattr(model, it)) == getattr(default, it) else own for it in fixed
        },
        "time_field": kinds.time_field,
        "entity": list(kinds.entities) or None,
        "same_entity": [",".join(group) for group in kinds.same_entities] or None,
        "categorical": list(kinds.categorical) or None,
        "text": list(kinds.text) or None,
    }


class SettingsInForce:
    """Those that one worker runs with, and writes."""

    def __init__(self, settings: AppSettings) -> None:
        self.settings = merged(settings)

    def reconcile(self, stored: AppSettings | None) -> bool:
        """Say whether a model's copy is out of date. Raises SettingsChanged if ours is."""
        newest = merged(self.settings, stored or {})
        if values_of(newest) != values_of(self.settings):
            raise SettingsChanged(newest)
        self.settings = newest
        return stored is None or values_of(stored) != values_of(newest)
