"""The options of an app whose progress records hold none, as in format versions 1 and 2."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

# What those releases' snapshots hold, with the defaults of 0.2.0. A default is not a choice, so it
# is not remembered.
_DEFAULTS: dict[str, Any] = {
    "preset": "default",
    "seed": 0,
    "max_inputs": 4096,
    "max_entities": 1_000_000,
    "label_field": "label",
    "id_field": "id",
    "max_record_bytes": 4 * 2**20,
    "max_depth": 32,
    "max_features": 20_000,
    "max_classes": 1000,
    "max_pending": 20_000_000,
    "max_pending_bytes": 32 * 2**30,
    "label_timeout_s": 30 * 86_400,
    "corrections": False,
    "explain": 0,
    "frozen": False,
    "output_format": "avro",
    **dict.fromkeys(("learning_rate", "time_field", "weight_field", "timeout_label")),
    **dict.fromkeys(("label_grace_s", "protobuf_message", "protobuf_label_message")),
    **{name: [] for name in ("entities", "categorical", "text", "features", "ignore", "numeric")},
}
_DEFAULTS_OF_VERSION_1 = {"max_pending": 200_000, "max_pending_bytes": 128 * 2**20}
_BY_CLASS = {"class_weights": "class_weight", "thresholds": "threshold", "flag_rates": "flag_rate"}
_FILES = ("avro_schema", "protobuf_descriptor")


def options_of(
    topics: Sequence[str],
    models: int | None,
    settings: Mapping[str, Any],
    as_file: Callable[[str], Any],
) -> dict[str, Any]:
    """`topics` are the inputs, and `settings` those of each section of a snapshot."""
    facts = dict(_leaves(settings))
    began_in_version_1 = facts.get("literal")
    older = _DEFAULTS_OF_VERSION_1 if began_in_version_1 else {}
    options: dict[str, Any] = {"models": models}
    options |= zip(("events_topic", "labels_topic"), topics, strict=False)
    for name, value in facts.items():
        if name in _DEFAULTS and value not in (_DEFAULTS[name], older.get(name, _DEFAULTS[name])):
            options["entity" if name == "entities" else name] = value
        elif name in _BY_CLASS and value:
            options[_BY_CLASS[name]] = [f"{label}={number}" for label, number in value.items()]
        elif name in _FILES and value:
            options[name] = as_file(value)
    return {name: value for name, value in options.items() if value is not None}


def _leaves(settings: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, dict) and name not in _BY_CLASS:
            yield from _leaves(value)
        else:
            yield name, value
