"""One event's features, each traced back to the user's field that it came from."""

import re
from functools import lru_cache
from typing import NamedTuple

from bodl.core.features import lists
from bodl.core.features.derived import SEPARATOR
from bodl.core.features.history.aggregate import Home, Reads
from bodl.core.features.history.aggregates import AGGREGATES
from bodl.core.reasons.side_wording import SIDE_WORDS
from bodl.read.batch import Features
from bodl.read.settings import FieldKinds

LISTS, SIDE = "lists", "side"


class Origin(NamedTuple):
    """What made a derived feature."""

    family: str = ""
    operand: str = ""
    template: str = ""
    label: str = ""


class Entry(NamedTuple):
    field: str
    detail: str  # What was derived from the field. Empty for its own value.
    origin: Origin
    category: str | None  # Or a token's word.
    value: float

    @property
    def is_token(self) -> bool:
        return self.category is not None and self.value < 0


def _pattern(template: str) -> re.Pattern[str]:
    pattern = re.sub(r"\\{(label|third)\\}", "(?P<label>.+)", re.escape(template))
    return re.compile(pattern.replace(r"\{operand\}", "(?P<operand>.*)"), re.DOTALL)


# The longest first, since "recent distance" also ends in "distance".
_TEMPLATES = sorted(
    ((name, template) for name, it in AGGREGATES.items() for template in it.details),
    key=lambda pair: -len(re.sub(r"{\w+}", "", pair[1])),
)
_OF_ENTITIES = [(*pair, _pattern(pair[1])) for pair in _TEMPLATES]
_OF_OTHER_FIELDS = [
    *(
        it
        for it in _OF_ENTITIES
        if (AGGREGATES[it[0]].home, AGGREGATES[it[0]].reads)
        in ((Home.LINK, Reads.NOTHING), (Home.NOWHERE, Reads.TIMES))
    ),
    *((LISTS, detail, _pattern(detail)) for detail in lists.DETAILS),
    *((SIDE, detail, _pattern(detail)) for detail in SIDE_WORDS),
]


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


def _origin(detail: str, patterns: list[tuple[str, str, re.Pattern[str]]]) -> Origin:
    for family, template, pattern in patterns:
        if found := pattern.fullmatch(detail):
            parts = found.groupdict()
            return Origin(family, parts.get("operand", ""), template, parts.get("label", ""))
    return Origin()


@lru_cache(maxsize=4096)
def _traced(feature_name: bytes, sources: tuple[str | None, ...]) -> tuple[str, str, Origin]:
    """The field, the detail and its origin. `sources` are the time field and the entity fields."""
    name = feature_name.decode("utf-8", "replace")
    # The longest first, as one field's name may begin with another's.
    for source in sorted(filter(None, sources), key=len, reverse=True):
        if name.startswith(source + SEPARATOR):
            detail = name[len(source) + len(SEPARATOR) :]
            return source, detail, _origin(detail, _OF_ENTITIES)
    for separator in re.finditer(SEPARATOR, name):
        detail = name[separator.end() :]
        if (origin := _origin(detail, _OF_OTHER_FIELDS)).family:
            return name[: separator.start()], detail, origin
    return name, "", Origin()
