"""What a user chooses about reading a source."""

from dataclasses import dataclass
from pathlib import Path

from bodl_producers.errors import SourceError
from bodl_schemas.layout import InputLayout


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    label_field: str | None = None  # None takes `label`, `class` or `target`, else the last.
    id_field: str | None = None  # None takes `id`, else the row number.
    message_id: str | None = None  # In a dump of a topic: @key or @header:NAME holds the id.
    label_id_field: str | None = None  # A row with a label and a value here labels that event.
    label_value: str | None = None  # The class of every such row.
    where: tuple[str, ...] = ()  # PATH=VALUE. Other rows are no events.
    features: tuple[str, ...] = ()  # Names or patterns. Empty takes all other columns.
    ignore: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()  # Columns whose digits are numbers even with a leading zero.
    as_text: tuple[str, ...] = ()  # Features left as exact text: no digit is lost, none is a date.
    codes: tuple[str, ...] = ()  # Those of them in which an array is a set.
    time_field: str | None = None  # It is a feature, whatever `features` says. So are `as_text`.
    label_time_field: str | None = None  # Read likewise, for a replay to take out again.
    weight_field: str | None = None  # Read likewise, for the worker to take out again.
    unlabelled: bool = False  # No column is the label.
    regression: bool = False  # The label is a number.
    check_labels: bool = True  # Refuse a label that is a quantity or an id.
    encoding: str | None = None  # As Python names it. None tells from the bytes.
    header: bool | None = None  # None tells from the first rows.
    decimal_mark: str | None = None  # "." or ","; None tells from the first rows.
    day_first: bool | None = None  # In dates such as 01/02/2024. None tells from the first rows.
    excel_dates: tuple[str, ...] = ()  # Columns whose numbers count days, as Excel's dates do.
    na_is_class: bool | None = None  # The label `NA`. None tells from the other labels.
    sheet: str | None = None  # Of a workbook. None takes the longest.
    # A worker's limit on nesting. With one, a row that the worker would reject is passed on unread,
    # for the worker's own code to reject and count. Without, it is left out with a warning.
    max_depth: int | None = None
    limit: int | None = None
    shuffle: int | None = None  # A seed.
    as_published: bool = False  # A benchmark keeps its own order and classes.
    data_dir: Path | None = None  # Local copies of benchmarks. None takes `BODL_DATA_DIR`.

    @property
    def events(self) -> InputLayout:
        return InputLayout(where=self.where, ignore=self.ignore)

    @property
    def labels(self) -> InputLayout | None:
        """None where a label names its event as the event names itself."""
        if self.label_id_field is None:
            return None
        return InputLayout(
            id_field=self.label_id_field,
            label_field=self.label_field or "label",
            label_value=self.label_value,
            ignore=self.ignore,
        )

    @property
    def wanted(self) -> tuple[str, ...]:
        return (*self.as_text, *self.times, *filter(None, [self.weight_field]))

    @property
    def times(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.time_field, self.label_time_field)))

    def __post_init__(self) -> None:
        if self.limit is not None and self.limit < 1:
            raise SourceError(f"The limit is {self.limit} rows. Give at least 1.")
        if self.decimal_mark not in (None, ".", ","):
            raise SourceError(f"The decimal mark is {self.decimal_mark!r}. Give '.' or ','.")
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise SourceError(
                f"There is no encoding {self.encoding!r}. Give one such as utf-8 or cp1251."
            ) from None
        try:
            _ = self.events.conditions
        except ValueError as error:
            raise SourceError(str(error)) from None
        if self.unlabelled and self.label_field is not None:
            raise SourceError("--unlabelled and --label-field contradict each other. Drop one.")
