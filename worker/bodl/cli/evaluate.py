"""`bodl evaluate`."""

import json
import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import structlog
from rich.console import Console
from typer import Option

from bodl.cli.file_app import file_app
from bodl.cli.importing import without_collections
from bodl.cli.options import DeviceOption, EngineOption, ModelOptions
from bodl.cli.side_options import SideOptions
from bodl.cli.source_options import Bars, ReadingOptions, ScheduleOptions, SourceArgument
from bodl.cli.stream_options import AnswerOptions, JoinOptions, LimitOptions
from bodl.core.settings import StreamSettings
from bodl.errors import SettingsError
from bodl.files import write_whole
from bodl.read.readings import Readings
from bodl.read.settings import FieldMapping

log = structlog.get_logger()


def evaluate(
    source: SourceArgument,
    *,
    schedule: ScheduleOptions,
    partitions: Annotated[
        int,
        Option(
            min=1,
            max=4096,
            help="Deal the rows out to this many, as replay would.",
            # A count that is set for the topics of replay and demo must not change the scores.
            envvar="BODL_EVALUATE_PARTITIONS",
            show_envvar=False,
        ),
    ] = 1,
    models: Annotated[
        int | None,
        Option(
            min=1, help="As in run.", show_default="1 with --entity, else one for each partition"
        ),
    ] = None,
    predictions: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write each row's prediction: JSON lines, or CSV for a .csv."),
    ] = None,
    features_out: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Write each row's features as the model saw them: CSV, or Parquet for a .parquet.",
        ),
    ] = None,
    score_from: Annotated[
        str,
        Option(
            metavar="WHEN",
            help="Leave the rows before this time or row number out of the figures.",
            show_default=False,
        ),
    ] = "0",
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write a page with plots.")
    ] = None,
    save: Annotated[
        Path | None, Option(metavar="FILE", help="Write the trained model, for run --init.")
    ] = None,
    reading: ReadingOptions,
    model: ModelOptions,
    engine: EngineOption = "compiled",
    device: DeviceOption = "cpu",
    limits: LimitOptions,
    join: JoinOptions,
    answers: AnswerOptions,
    side_inputs: SideOptions,
) -> None:
    """Predict each row, then learn from it, as a worker would. Needs no Kafka."""
    _check_outputs(
        [source, *(it.file or "" for it in side_inputs)],
        {
            "--report": report,
            "--save": save,
            "--predictions": predictions,
            "--features-out": features_out,
        },
    )
    app = file_app(side_inputs, reading, model.kinds)
    reading, fields = (
        app.reading,
        FieldMapping(weight_field=reading.weight_field, ignore=app.only_joined),
    )
    stream = StreamSettings(
        fields=fields, limits=limits, join=join, answers=answers, side_inputs=app.inputs
    )
    with Bars() as bars, ExitStack() as stack:
        rows = bars.open_source(source, replace(reading, max_depth=limits.max_depth))
        first = rows.peek()  # A source that cannot be read says so at once.
        with bars.waiting("Loading the learner"), without_collections():
            from bodl import evaluation
            from bodl.evaluation.feature_table import feature_table
            from bodl.evaluation.label_timing import with_known_label_timing
            from bodl.evaluation.predictions import prediction_writer
            from bodl.evaluation.terminal import render_summary
        list(with_known_label_timing(first, model.kinds, schedule))  # Before compiling.
        events = app.completed(rows)
        outcome = evaluation.evaluate(
            events,
            model,
            label_delay=schedule.label_delay,
            stream=stream,
            engine=engine,
            device=device,
            label_time_field=schedule.label_time_field,
            key=schedule.key_field,
            partitions=partitions,
            models=models,
            write_predictions=stack.enter_context(
                prediction_writer(predictions, regression=model.regression)
            )
            if predictions
            else None,
            for_report=report is not None,
            feature_table=stack.enter_context(feature_table(features_out))
            if features_out
            else None,
            score_from=score_from,
        )
    for sentence in outcome.warnings():
        log.warning(sentence)
    if save:
        outcome.readings = Readings(rows.readings())
        write_whole(save, outcome.model_bytes())
    if report:
        from bodl.evaluation.report import render_report

        page = render_report(rows.name, outcome, rows.change_points)
        write_whole(report, page.encode(errors="backslashreplace"))
    if rows.skipped_rows:
        log.info(f"{rows.skipped_rows:,} rows are left out by --where.")
    if as_json:
        print(json.dumps(outcome.summary() | {"skipped": rows.skipped_rows}, allow_nan=False))
    else:
        Console(highlight=False).print(render_summary(rows.name, outcome.summary()))


def _check_outputs(sources: list[str], outputs: dict[str, Path | None]) -> None:
    """Find out now, not after an hour's learning, that a result has nowhere to go."""
    taken = {os.path.realpath(it): "the source" for it in sources}
    for option, path in outputs.items():
        if path is None:
            continue
        if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
            raise SettingsError(f"{option} cannot write {path}. Name a file in a writable folder.")
        if other := taken.get(os.path.realpath(path)):
            raise SettingsError(f"{option} would overwrite {other}, {path}. Name another file.")
        taken[os.path.realpath(path)] = f"the file of {option}"
