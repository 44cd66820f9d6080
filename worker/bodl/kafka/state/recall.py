"""Reading what an app remembers. This only reads, and so is safe beside a running worker."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bodl.errors import SnapshotError
from bodl.kafka.client.reader import LogReader, OutOfRange
from bodl.kafka.client.retry import Retry
from bodl.kafka.state.app_settings import AppSettings, Choice, file_reference, merged
from bodl.kafka.state.progress import Progress, in_service
from bodl.kafka.state.state_topic import open_state_logs, unreadable
from bodl.kafka.topics.names import TopicNames


@dataclass
class StoredApp:
    """Of `names`, only the app and its state topic count."""

    reader: LogReader
    names: TopicNames
    retry: Retry

    def __post_init__(self) -> None:
        self._logs = open_state_logs(self.reader, self.names, self.retry)
        self.damage: SnapshotError | None = None  # Of a progress record that cannot be read.
        records = []
        tails = {model: next(log.windows(), range(0)) for model, log in self._logs.items()}
        with self.reader.prefetch(self.names.state, tails, self.retry):
            for model, log in self._logs.items():
                try:
                    records.append(log.latest_progress(self.retry))
                except SnapshotError as error:
                    self.damage = unreadable(self.names, model, error)
                except OutOfRange as error:
                    self.damage = SnapshotError(f"The state moved while it was read: {error}.")
        readable = in_service([it for it in records if it])
        self.records: list[Progress] = sorted(readable, key=lambda it: -it.committed_at_ms)

    @cached_property
    def settings(self) -> AppSettings:
        copies = [it.settings for it in self.records if it.settings is not None]
        if copies or not self.records:
            return merged(*copies)
        from bodl.migrations.app_settings import options_of

        newest = self.records[0]
        values = options_of(
            topics=[it.topic for it in newest.inputs],
            models=None if newest.is_one_per_partition else newest.model_count,
            settings=next(self._snapshot_settings(), {}),
            as_file=lambda text: file_reference("a file", text),
        )
        return {name: Choice(value, 0) for name, value in values.items()}

    def file_text(self, reference: Mapping[str, str]) -> str | None:
        """A replay needs whatever a file said, so its text is among a snapshot's settings."""
        texts = (text for settings in self._snapshot_settings() for text in _texts(settings))
        name = reference["file"]
        return next((it for it in texts if file_reference(name, it) == reference), None)

    def _snapshot_settings(self) -> Iterator[dict[str, Any]]:
        """By section, of each snapshot that can be read. The newest come first."""
        from bodl.snapshot import unpack

        kept = [(it.model, ref) for it in self.records for ref in it.snapshots]
        for model, ref in sorted(kept, key=lambda it: -it[1].taken_at_ms):
            with contextlib.suppress(SnapshotError, OutOfRange):
                sections = unpack(self._logs[model].snapshot(ref, self.retry))
                yield {name: it.facts.get("settings", {}) for name, it in sections.items()}


def _texts(tree: Any) -> Iterator[str]:
    if isinstance(tree, str):
        yield tree
    elif isinstance(tree, dict | list):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from _texts(branch)
