"""What `bodl state` and `bodl forget` do to a task, between its batches."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

from bodl.core.erasure import Erasure, Unsearched, note_new_entities
from bodl.core.join import handover
from bodl.core.target import stored_learner
from bodl.core.waiting import translate
from bodl.errors import SettingsError
from bodl.sections import Section
from bodl.task import ModelTask, model_alone


def adopt_model(
    task: ModelTask, sections: Mapping[str, Section], *, with_history: bool = False
) -> None:
    """Go on with the model in a snapshot or a model file.

    Waiting events stay, and so does the entity history, unless it is empty or the model is to
    come `with_history`. Neither can stay if the model has another time field.
    """
    core, before, deriver = task.core, task.learner, task.core.deriver
    learner = stored_learner(
        model_alone(sections), engine=before.engine, device=task.device, blocks=core.blocks
    )
    if learner.settings.regression != before.settings.regression:
        old, new = ("numbers", "classes") if before.settings.regression else ("classes", "numbers")
        raise SettingsError(
            f"The app learns {old} and this model learns {new}, as --regression differs. Import "
            "it into a new --app."
        )
    learner.fits.forget_blocks()
    core.use_model(learner)
    fits = before.settings.kinds.time_field == learner.settings.kinds.time_field
    ours = deriver.history
    keeps_history = bool(fits and not with_history and ours and ours.entities)
    task.read_as_trained(sections, keeps_ids=bool(keeps_history or (fits and core.join.pending)))
    core.replace_history(sections)
    theirs = core.deriver.history
    if keeps_history and ours:
        core.use_deriver(deriver)
        if theirs:
            ours.favour(theirs)
    else:
        core.join.history += 1
        if theirs:  # The waiting events are ours, whichever history they meet.
            theirs.old_tags = ours.old_tags if ours and core.join.pending else theirs.old_tags
    if not fits:
        core.join.forget_events()
    core.join.change_model()
    note_new_entities(core, before.settings.kinds, is_new_model=True)
    task.accounts.scoreboard.forget_recent()


def erase(task: ModelTask, erasure: Erasure) -> dict[str, Unsearched]:
    task.accounts.last_rejection = ""  # It may quote a value.
    return erasure.finish()


def take_history(task: ModelTask, other: ModelTask) -> None:
    """Add the entity history of a task whose fields have the same kinds."""
    ours, theirs = task.core.deriver.history, other.core.deriver.history
    if ours and theirs:
        ours.absorb(theirs)


def take_side_inputs(task: ModelTask, others: Sequence[ModelTask]) -> None:
    """Context and tables as the first of the others has them, and the entities' events of all."""
    joiner = task.core.side_joiner
    joiner.restore(others[0].core.side_joiner.state())
    joiner.configure(task.stream, task.learner.settings.kinds, task.core.habits)
    for other in others[1:]:
        joiner.absorb(other.core.side_joiner)


def take_waiting(
    task: ModelTask, other: ModelTask, partitions: Collection[int] | None = None
) -> None:
    """Add the other's waiting events and early labels, from those input partitions or all.

    Its history is taken to be part of this one's already.
    """
    fit = partial(translate, task.core.deriver, other.core.deriver, other.core.key_book)
    handover.take_waiting(task.core.join, other.core.join, partitions, fit)
