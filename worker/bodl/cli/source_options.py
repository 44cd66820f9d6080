"""What `replay`, `evaluate` and `demo` share: a source's options, and its progress bar."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated

import structlog
from rich.console import Console, RenderableType
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from typer import Argument, Option

from bodl.cli.groups import Group
from bodl.cli.stream_options import (
    KindOptions,
    LabelIdOption,
    LabelValueOption,
    RegressionOption,
    TimeoutLabelOption,
    WeightFieldOption,
    WhereOption,
    split_commas,
)
from bodl.core.settings import JoinSettings
from bodl.errors import SettingsError
from bodl.text import printable
from bodl_producers import Source, SourceError, SourceOptions, open_source
from bodl_producers.replay.schedule import Schedule, parse_delay
from bodl_schemas.layout import is_beside_value

log = structlog.get_logger()


@contextmanager
def checking_settings() -> Iterator[None]:
    """The producers have one error for a bad setting and a bad source. Our exit statuses differ."""
    try:
        yield
    except SourceError as error:
        raise SettingsError(str(error)) from error


LabelTimeOption = Annotated[
    str | None, Option(metavar="NAME", help="When each row's label arrived. Never a feature.")
]


def source_options(
    label_field: Annotated[
        str | None,
        Option(
            metavar="NAME", help="The label's column.", show_default="label, class, target or last"
        ),
    ] = None,
    id_field: Annotated[
        str | None,
        Option(metavar="NAME", help="The id's column.", show_default="id, or the row number"),
    ] = None,
    label_id_field: LabelIdOption = None,
    label_value: LabelValueOption = None,
    where: WhereOption = None,
    features: Annotated[
        list[str] | None, Option(metavar="NAMES", help="Use only these columns, with commas.")
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="NAMES", help="Leave these columns out, with commas.")
    ] = None,
    numeric: Annotated[
        list[str] | None,
        Option(
            metavar="NAMES",
            help="These columns hold numbers, even with leading zeros.",
            envvar="BODL_SOURCE_NUMERIC",  # The fields set for run need not be in a file.
            show_envvar=False,
        ),
    ] = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="Such as cp1251.", show_default="as it looks")
    ] = None,
    header: Annotated[
        bool | None, Option(help="Whether a table names its columns.", show_default="as it looks")
    ] = None,
    decimal_mark: Annotated[
        str | None, Option(metavar=".|,", help="As in 1.5 or 1,5.", show_default="as it looks")
    ] = None,
    day_first: Annotated[
        bool | None,
        Option("--day-first/--month-first", help="In 01/02/2024.", show_default="as it looks"),
    ] = None,
    excel_dates: Annotated[
        list[str] | None,
        Option(metavar="NAMES", help="These columns hold Excel's dates as numbers, as in 45322.5."),
    ] = None,
    na_is_class: Annotated[
        bool | None,
        Option("--na-is-class/--na-is-missing", help="The label NA.", show_default="as it looks"),
    ] = None,
    sheet: Annotated[
        str | None, Option(metavar="NAME", help="A workbook's sheet.", show_default="the longest")
    ] = None,
    limit: Annotated[int | None, Option(metavar="ROWS", help="Stop after this many rows.")] = None,
    shuffle: Annotated[
        int | None, Option(metavar="SEED", help="Mix all the rows first, repeatably.")
    ] = None,
    as_published: Annotated[
        bool, Option("--as-published", help="Keep a benchmark's own order and classes.")
    ] = False,
    label_time_field: LabelTimeOption = None,
    weight_field: WeightFieldOption = None,
    regression: RegressionOption = False,
    *,
    kinds: KindOptions,
) -> SourceOptions:
    if is_beside_value(label_id_field):  # A file has no keys or headers.
        label_id_field = None
    with checking_settings():
        return SourceOptions(
            label_field=label_field,
            id_field=None if is_beside_value(id_field) else id_field,  # A row's id becomes its key.
            message_id=id_field if is_beside_value(id_field) else None,
            label_id_field=label_id_field,
            label_value=label_value,
            where=tuple(where or ()),
            features=split_commas(features),
            ignore=split_commas(ignore),
            numeric=split_commas(numeric),
            time_field=kinds.time_field,
            as_text=(*kinds.entity_paths, *kinds.categorical, *kinds.text),
            codes=kinds.categorical,
            label_time_field=label_time_field,
            weight_field=weight_field,
            regression=regression,
            encoding=encoding,
            header=header,
            decimal_mark=decimal_mark,
            day_first=day_first,
            excel_dates=split_commas(excel_dates),
            na_is_class=na_is_class,
            sheet=sheet,
            limit=limit,
            shuffle=shuffle,
            as_published=as_published,
        )


SOURCE_HELP = "A file, - for standard input, or a name from `bodl datasets`."
SourceArgument = Annotated[str, Argument(metavar="SOURCE", help=SOURCE_HELP)]
ReadingOptions = Annotated[SourceOptions, Group(source_options, "Source")]


LabelDelayOption = Annotated[
    str | None,
    Option(
        metavar="ROWS|TIME",
        help="Each label comes this many rows after its event, or this long: 90s, 15m, 1h, 7d.",
        show_default="0; a score with --entity needs it or --label-time-field",
    ),
]


def schedule_options(
    label_delay: LabelDelayOption = None,
    label_time_field: LabelTimeOption = None,
    key: Annotated[
        str | None, Option(metavar="NAME", help="The messages' key.", show_default="the id")
    ] = None,
    timeout_label: TimeoutLabelOption = None,
    *,
    kinds: KindOptions,
) -> Schedule:
    with checking_settings():
        return Schedule(
            label_delay=None if label_delay is None else parse_delay(label_delay),
            time_field=kinds.time_field,
            label_time_field=label_time_field,
            timeout_label=JoinSettings(timeout_label=timeout_label).timeout_label,
            key_field=key,
        )


ScheduleOptions = Annotated[Schedule, Group(schedule_options, "Labels and keys")]


class Bars(Progress):
    """Progress on standard error, if that is a terminal. It leaves nothing behind."""

    def __init__(self) -> None:
        self._watched: tuple[Source, TaskID] | None = None
        self._downloads: dict[str, TaskID] = {}
        console = Console(stderr=True)
        super().__init__(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[amount]}", markup=False),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=5,
            disable=not console.is_terminal,
        )

    def open_source(self, name: str, options: SourceOptions) -> Source:
        """A source whose warnings are logged, and whose progress is shown."""
        source = open_source(name, options, warn=log.warning, on_download=self.on_download)
        self._watched = (source, self.add_task(printable(source.name, 40), total=None, amount=""))
        return source

    @contextmanager
    def waiting(self, description: str) -> Iterator[None]:
        task = self.add_task(description, total=None, amount="")
        try:
            yield
        finally:
            self.remove_task(task)

    def on_download(self, name: str, done: int, size: int | None) -> None:
        if name not in self._downloads:
            log.info("Downloading", file=name)
            self._downloads[name] = self.add_task(name, total=size, amount="")
        self.update(self._downloads[name], completed=done, amount=f"{done / 1e6:.1f} MB")

    def get_renderables(self) -> Iterable[RenderableType]:
        # Asking the source at each refresh keeps the bar off the path of every row.
        if self._watched:
            source, task = self._watched
            share, amount = source.share_done(), f"{source.rows_read:,} rows"
            self.update(task, total=None if share is None else 1, completed=share, amount=amount)
        return super().get_renderables()
