"""One event's features, each traced back to the user's field that it came from."""

from functools import lru_cache
from typing import NamedTuple

from bodl.core.features.derived import SEPARATOR
from bodl.read.batch import Features
from bodl.read.settings import FieldKinds


class Entry(NamedTuple):
    field: str
    detail: str  # What was derived from the field. Empty for its own value.
    category: str | None  # Or a token's word.
    value: float


def entries_of(features: Features, row: int, kinds: FieldKinds) -> list[Entry]:
    start, end = features.starts[row : row + 2].tolist()
    text, sources = features.text.data, (kinds.time_field, *kinds.entities)
    return [
        Entry(
            *_traced(text[first:last].tobytes(), sources),
            str(text[category_first:category_last], "utf-8", "replace")
            if category_first >= 0
            else None,
            value,
        )
        for (first, last, category_first, category_last), value in zip(
            features.spans[start:end].tolist(), features.values[start:end].tolist(), strict=True
        )
    ]


@lru_cache(maxsize=4096)
def _traced(feature_name: bytes, sources: tuple[str | None, ...]) -> tuple[str, str]:
    """The field and the detail. `sources` are the fields from which features are derived."""
    name = feature_name.decode("utf-8", "replace")
    # The longest first, as one field's name may begin with another's.
    for source in sorted(filter(None, sources), key=len, reverse=True):
        if name.startswith(source + SEPARATOR):
            return source, name[len(source) + len(SEPARATOR) :]
    return name, ""
