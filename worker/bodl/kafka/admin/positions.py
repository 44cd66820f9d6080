"""Where in its inputs a model goes on after its state has been edited."""

from collections.abc import Collection, Sequence

from bodl.errors import SettingsError
from bodl.kafka.recovery.checks import (
    ModelOffsets,
    StateMismatch,
    check_long_enough,
    check_same_topic,
)
from bodl.kafka.recovery.restore import Recovery
from bodl.kafka.settings import ResetInput, ResetTarget
from bodl.kafka.state.progress import Position, Progress, counterparts
from bodl.kafka.topics.layout import Layout
from bodl.read.merge import InputPartition


def chosen_sides(choice: ResetInput, progress: Progress | None, layout: Layout) -> list[int]:
    """The inputs that are meant, by their place in the layout's."""
    if choice == "all":
        return list(range(len(layout.inputs)))
    if choice == "replaced":
        return list(_replaced(progress, layout).values()) if progress else []
    roles = ["events", *(it.role or "labels" for it in layout.inputs[1:])]
    for names in (roles, layout.names.inputs):
        if sides := [side for side, name in enumerate(names) if name == choice]:
            return sides
    if choice == "labels":
        raise SettingsError(
            f"The app {layout.names.app} has no labels topic. Name it with --labels-topic, "
            "or choose another --input."
        )
    choices = dict.fromkeys(("all", "replaced", *roles, *layout.names.inputs))
    raise SettingsError(f"--input is {choice!r}. Choose among {', '.join(choices)}.")


def _replaced(progress: Progress, layout: Layout) -> dict[int, int]:
    sides = counterparts(progress.inputs, layout.inputs).items()
    return {a: b for a, b in sides if progress.inputs[a].differs_from(layout.inputs[b])}


def position_after(
    recovery: Recovery,
    found: ModelOffsets,
    progress: Progress | None,
    to: ResetTarget = "state",
    moving: Collection[InputPartition] = (),
) -> Position:
    """The sources in `moving` go `to` that place, and the others stay where the state has them."""
    layout = recovery.layout
    stored = found.stored_offsets(progress) if progress else {}
    former = counterparts(layout.inputs, progress.inputs) if progress else {}
    latest = {}
    if to == "latest" and moving:
        latest = recovery.reader.stable_ends(list(map(layout.place, moving)), recovery.retry)
    offsets = []
    for source, start in found.starts.items():
        target = to if source in moving else "state"
        of_group, place = found.group_offsets[source], layout.place(source)
        if target == "earliest":
            offsets.append(start)
        elif target == "latest":
            offsets.append(latest[place])
        elif progress is None or source not in stored:
            offsets.append(start if of_group is None else of_group)
        elif target == "state" or not found.is_in_group(source):
            side = source.side
            check_same_topic(progress.app, side, progress.inputs[former[side]], layout.inputs[side])
            check_long_enough(found, source, stored[source])
            offsets.append(stored[source])
        elif of_group is None:
            raise StateMismatch(
                f"The group {progress.app} has no offset in {place[0]}[{place[1]}]. "
                "Choose --to state, earliest or latest, or move the other input alone with --input."
            )
        else:
            offsets.append(of_group)
    return tuple(offsets)


def readable_journal(progress: Progress, found: ModelOffsets, layout: Layout) -> Sequence[Position]:
    """The journal, standing still in any source that no longer holds what it speaks of."""
    replaced, sides = _replaced(progress, layout), counterparts(progress.inputs, layout.inputs)

    def is_gone(source: InputPartition, offset: int) -> bool:
        if source.side not in sides or progress.is_table(source):
            return False
        end = found.ends.get(source._replace(side=sides[source.side]), -1)
        return source.side in replaced or end < offset

    gone = [is_gone(*it) for it in progress.offsets.items()]
    first = progress.journal[0]
    entries = (
        tuple((first if is_lost else entry)[index] for index, is_lost in enumerate(gone))
        for entry in progress.journal
    )
    return list(dict.fromkeys(entries))
