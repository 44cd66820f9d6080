"""A served model's erasures: each waits for the input before it, and searches between batches."""

from collections.abc import Sequence

import structlog

from bodl.administration import erase
from bodl.core.erasure import Erasure
from bodl.kafka.clock import Clock
from bodl.kafka.commit.journal import JournaledTask
from bodl.kafka.state.commands import Command, due, entities_of, mark_after, undone
from bodl.kafka.topics.layout import Layout, model_fields

_TURN_S, _BLOCKS_AT_ONCE = 0.1, 8

log = structlog.get_logger()


class Erasing:
    def __init__(self, journaled: JournaledTask, clock: Clock) -> None:
        self._journaled, self._clock = journaled, clock
        self._waiting: list[Command] = []
        self._begun: tuple[Erasure, list[Command]] | None = None

    @property
    def is_under_way(self) -> bool:
        return self._begun is not None

    def take(self, commands: Sequence[Command]) -> None:
        self._waiting = list(commands)

    def step(self, layout: Layout) -> None:
        """No batch may be running."""
        journaled = self._journaled
        if self._waiting and not self._begun:
            self._waiting = undone(self._waiting, journaled.erased_to)
            offsets = dict(zip(layout.sources(journaled.model), journaled.position, strict=True))
            if commands := due(self._waiting, offsets, layout.inputs):
                self._begun = Erasure(journaled.task.core, entities_of(commands)), commands
        if not self._begun:
            return
        (erasure, commands), until = self._begun, self._clock.now() + _TURN_S
        while not erasure.search_ahead(_BLOCKS_AT_ONCE):
            if self._clock.now() > until:
                return
        journaled.erased(mark_after(journaled.erased_to, commands), erase(journaled.task, erasure))
        self._begun = None
        count = sum(map(len, entities_of(commands).values()))
        log.info("erased", **model_fields(journaled.model), entities=count)
