"""Feeds tasks the messages that `bodl replay` would send, dealt out as a worker would get them."""

import functools
from collections.abc import Iterable, Iterator
from datetime import timedelta
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

import structlog

from bodl.core.settings import StreamSettings
from bodl.errors import BodlError
from bodl.evaluation.batches import batches
from bodl.evaluation.feature_table import FeatureTable
from bodl.evaluation.label_timing import with_known_label_timing
from bodl.evaluation.numbers import NumberEvaluation, NumberScorer
from bodl.evaluation.outcome import Evaluation
from bodl.evaluation.predictions import Writer
from bodl.evaluation.score_from import ScoreFrom
from bodl.evaluation.scorer import Scorer
from bodl.evaluation.side_files import SideMessage, with_side_files
from bodl.learner.settings import ModelSettings
from bodl.read.extractor import class_named
from bodl.read.readings import Readings
from bodl.storage.folder import TemporaryStore
from bodl.task import ModelTask, warm_learner
from bodl_producers import Source, SourceError
from bodl_producers.replay.schedule import Message, Schedule, scheduled
from bodl_producers.runs import EventRun
from bodl_schemas import Event
from bodl_schemas.classes import BooleanSpellings

# A batch's rows, as a share of those before it. The report plots the depth weights after each.
_GROWTH, _GROWTH_FOR_REPORT = 0.5, 0.01


def evaluate(
    events: Iterable[Event],
    model: ModelSettings | None = None,
    *,
    label_delay: int | timedelta | None = None,
    stream: StreamSettings | None = None,
    engine: str = "compiled",
    device: str = "cpu",
    label_time_field: str | None = None,
    key: str | None = None,
    partitions: int = 1,
    models: int | None = None,
    write_predictions: Writer | None = None,
    for_report: bool = False,
    feature_table: FeatureTable | None = None,
    score_from: int | str = 0,
) -> Evaluation:
    """Predict each event, and learn its label `label_delay` later, as a worker would.

    A model with entities needs `label_delay` or `label_time_field`, unless each label is a record
    of its own. Any other model learns a label at once by default.
    """
    model, stream = model or ModelSettings(), stream or StreamSettings()
    if models is None:
        models = 1 if model.kinds.entities else partitions  # As for a new app.
    if not 1 <= models <= partitions:
        raise BodlError(
            f"There are {models} models for {partitions} partitions. Give --models from 1 to the "
            "number of --partitions."
        )
    first_scored = ScoreFrom.parse(str(score_from), model.kinds.time_field)
    try:
        schedule = Schedule(
            label_delay=label_delay,
            time_field=model.kinds.time_field,
            label_time_field=label_time_field,
            timeout_label=stream.join.timeout_label,
            key_field=key,
        )
    except SourceError as error:
        raise BodlError(str(error)) from error
    events = with_known_label_timing(events, model.kinds, schedule)
    with warm_learner(model, engine):
        tasks = [
            ModelTask(it, model, stream, engine=engine, device=device, blocks=TemporaryStore())
            for it in range(models)
        ]
        kind, scorer_of = (
            (NumberEvaluation, NumberScorer) if model.regression else (Evaluation, Scorer)
        )
        evaluation = kind(tasks, schedule, partitions, score_from=first_scored)
        scorers = [scorer_of(evaluation, task, feature_table) for task in tasks]
        evaluation.history.add_weights(0, evaluation.task.learner.depth_weights())
        growth = _GROWTH_FOR_REPORT if for_report else _GROWTH
        booleans = tasks[0].core.habits.booleans.names.values()

        def spelled(events: Iterable[Any]) -> Iterable[Any]:
            return events if model.regression else _with_one_spelling(events, booleans)

        def arranged(events: Iterable[Event]) -> Iterable[Message]:
            return scheduled(spelled(events), schedule)

        messages: Iterable[Message | SideMessage | EventRun]
        if sides := stream.side_inputs:
            warn = structlog.get_logger().warning
            messages = with_side_files(events, arranged, sides, model.kinds.time_field, warn)
        elif isinstance(events, Source) and schedule.changes_nothing and not for_report:
            alike = groupby(spelled(events.in_runs()), type)
            messages = chain.from_iterable(
                some if form is EventRun else scheduled(some, schedule) for form, some in alike
            )
        else:
            messages = arranged(events)
        for batch in batches(messages, partitions, growth):
            rows = []
            for scorer, share in zip(scorers, batch.by_model(models), strict=True):
                if share.truths:
                    rows += scorer.take(share, with_predictions=write_predictions is not None)
            if write_predictions:
                write_predictions(sorted(rows, key=itemgetter("row")))
            if feature_table:
                feature_table.end_batch()
            evaluation.rows = int(batch.rows[-1]) + 1
            evaluation.history.add_weights(evaluation.rows, evaluation.task.learner.depth_weights())
    for scorer in scorers:
        scorer.finish()
    if isinstance(events, Source):
        evaluation.readings = Readings(events.readings())
    scorers[0].read_live_quality()
    evaluation.alerts.sort(key=itemgetter("row"))
    counted = evaluation.scored + evaluation.unpredicted + evaluation.window_open
    if evaluation.before_score_from and not counted:
        raise BodlError(
            f"No row could be scored, as all {evaluation.before_score_from:,} with a label come "
            f"before --score-from {first_scored.text}. Give an earlier time or row."
        )
    if not counted:
        remedy = "None has a label: name its column with --label-field."
        raise BodlError(f"No row could be scored. {' '.join(evaluation.warnings()) or remedy}")
    if feature_table:
        feature_table.write(evaluation.label_names)
    return evaluation


def _with_one_spelling(
    events: Iterable[Event | EventRun], classes: Iterable[str]
) -> Iterator[Event | EventRun]:
    """The truths must name `1` and `true` as the tasks will."""
    booleans = BooleanSpellings(classes)

    @functools.lru_cache(maxsize=1024, typed=True)
    def respelled(label: object) -> str | None:
        name = class_named(label)
        return None if (usual := booleans.of(name)) == name else usual

    for event in events:
        if isinstance(event, EventRun):
            names = {it: respelled(it) or it for it in dict.fromkeys(event.labels)}
            yield event._replace(labels=list(map(names.__getitem__, event.labels)))
            continue
        label = event.get("label")
        try:
            usual = None if label is None else respelled(label)
        except TypeError:  # A list or a mapping, which the task will reject.
            usual = None
        yield event if usual is None else event | {"label": usual}
