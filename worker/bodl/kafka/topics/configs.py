"""The settings of the topics that the worker creates."""

import math
from collections.abc import Mapping, Sequence

Config = dict[str, str]

MESSAGE_BYTES = 1_048_588  # Kafka's default. Batches and snapshot chunks reach half of it.
DEFAULT_RETENTION_MS = 7 * 86_400_000  # Kafka's.
STATE_CONFIG = {
    "cleanup.policy": "compact",
    "segment.bytes": str(64 << 20),
    "max.message.bytes": str(MESSAGE_BYTES),
}
_AMPLE_BYTES = 1 << 30
_UNLIMITED = str(2**63 - 1)
_AHEAD = "message.timestamp.after.max.ms"
_AGE_LIMITS = ("message.timestamp.before.max.ms", "message.timestamp.difference.max.ms")


def output_config(inputs: Sequence[Mapping[str, str]]) -> Config:
    """From the inputs' settings that are not Kafka's defaults, those of the events first.

    Outputs keep their input's timestamp and key, so what any input allows, their topics must.
    """
    config = {"cleanup.policy": "delete"}
    config |= {
        key: inputs[0][key] for key in ("retention.ms", "retention.bytes") if key in inputs[0]
    }
    if sizes := [int(it["max.message.bytes"]) for it in inputs if "max.message.bytes" in it]:
        config["max.message.bytes"] = str(max(MESSAGE_BYTES, *sizes))
    if ahead := [int(it[_AHEAD]) for it in inputs if _AHEAD in it]:
        # An input without the setting has the default, an hour since Kafka 4.
        config[_AHEAD] = str(max(*ahead, 3_600_000 if len(ahead) < len(inputs) else 0))
    # An output is as much older than its input was as the worker lags, so no limit would do.
    config |= {key: _UNLIMITED for key in _AGE_LIMITS if any(key in it for it in inputs)}
    return config


def durability(events: Mapping[str, str], replicas: int) -> Config:
    """What a commit writes must outlive the loss of a broker whenever its input does."""
    key = "min.insync.replicas"
    return {key: str(min(int(events[key]), replicas))} if key in events else {}


def retention_ms(config: Mapping[str, str]) -> float:
    """How old a timestamp from the producer may get before its record is deleted."""
    kept_ms = int(config.get("retention.ms") or -1)
    is_restamped = config.get("message.timestamp.type") == "LogAppendTime"
    expires = kept_ms >= 0 and "delete" in config["cleanup.policy"] and not is_restamped
    return kept_ms if expires else math.inf


def sure_retention_ms(config: Mapping[str, str]) -> float:
    """How long after the timestamp that a consumer sees a quiet input still has the record."""
    if 0 <= int(config.get("retention.bytes") or -1) < _AMPLE_BYTES:
        return 0
    kept_ms = int(config.get("retention.ms") or 0)
    return kept_ms if kept_ms >= 0 else math.inf


def without_refused(config: Config, complaint: str) -> Config:
    """Less the settings that a cluster names in refusing them, or else all that may be left out."""
    optional = [key for key, value in config.items() if value != "compact"]
    refused = [key for key in optional if key in complaint] or optional
    return {key: value for key, value in config.items() if key not in refused}
