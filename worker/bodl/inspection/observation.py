"""Records put through the worker's extractor and into a sample, with what was seen on the way."""

from collections import Counter
from dataclasses import replace
from typing import Any

from bodl.read.extractor import BLANK, Extractor
from bodl.read.inputs import Rejection
from bodl.read.settings import FieldKinds, FieldMapping, Limits
from bodl_producers.profile.proposal import Proposal
from bodl_producers.profile.sample import Sample
from bodl_schemas.classes import BooleanSpellings
from bodl_schemas.fields import matches
from bodl_schemas.ids import folded_id

DEFAULT_ROWS = 50_000
_MOST_CELLS = 1_000_000


class Observation:
    def __init__(
        self,
        mapping: FieldMapping,
        kinds: FieldKinds,
        limits: Limits,
        rows: int,
        has_labels_topic: bool = False,
    ) -> None:
        self.mapping, self.kinds = mapping, kinds
        self.sample = Sample(rows, _MOST_CELLS)
        self.ids: list[str] = []  # These two have an entry for each row of the sample.
        self.keys: list[bytes | None] = []
        self.records = 0
        self.nameable: set[str] | None = None  # The only fields that options may name.
        self.has_labels_in_events = False
        self.rejections: Counter[str] = Counter()  # By reason.
        self.first_rejection: str | None = None
        # The kinds are left to the advice, so that their fields' values are seen as they are.
        features = (*mapping.features, *kinds.paths) if mapping.features else ()
        self._extractor = Extractor(replace(mapping, features=features), limits)
        self._extractor.has_labels_among_events &= not has_labels_topic
        self._booleans = BooleanSpellings()

    @property
    def beside(self) -> set[str]:
        """Fields that stand beside an event's `features`, and so are not in the sample."""
        return self._extractor.left_out

    @property
    def left_out(self) -> list[str]:
        return sorted(path for path in self.beside if not matches(self.kinds.paths, path))

    def add(
        self,
        record: Any,
        id_key: bytes | None = None,
        key: bytes | None = None,
        label_key: bytes | None = None,
        is_admitted: bool = True,
    ) -> None:
        """`record` may be a Rejection. `id_key` is the message's `key` without its framing."""
        self.records += 1
        if not (is_admitted or isinstance(record, dict)):
            return
        try:
            if isinstance(record, Rejection):
                raise record
            found = self._extractor.extract(
                record, id_key, label_only=False, label_key=label_key, is_admitted=is_admitted
            )
        except Rejection as rejection:
            self.rejections[rejection.reason.value] += 1
            self.first_rejection = self.first_rejection or rejection.message
            return
        if found is BLANK:
            return
        found = found._replace(id=folded_id(found.id), label=self._booleans.of(found.label))
        if found.features is None:
            self.sample.add_label(found.id, found.label or "")
        elif self.sample.rows_left:
            self.sample.add_event(found.id, found.features.items(), found.label)
            self.has_labels_in_events |= found.label is not None
            self.ids.append(found.id)
            self.keys.append(key)

    def add_labels(self, proposal: Proposal) -> None:
        """Those of the other inputs."""
        for side in proposal.in_role("labels"):
            for identifier, label in zip(side.event_ids, side.labels, strict=True):
                if label is not None:
                    self.sample.add_label(identifier, self._booleans.of(label) or label)
