"""A learner's state as snapshot sections and back. The names here are part of the format."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bodl.errors import NewerFormatError
from bodl.learner.growth import reshaped, trimmed
from bodl.learner.inputs import slow_columns
from bodl.learner.inputs.vocabulary import with_capacity
from bodl.learner.inputs.whitening import SCORES
from bodl.learner.memory.raw_episodes import RAW_ITEMS, RawEpisodes
from bodl.learner.memory.replay import KEPT_INPUT
from bodl.learner.network.weights import STATE
from bodl.learner.pending import PREDICTION, ROW_ITEMS, Pending
from bodl.learner.presets import Architecture, Gains, Recipe
from bodl.learner.state import ModelState, new_state
from bodl.learner.voters.ensemble import present, replaced
from bodl.learner.voters.registry import VOTERS
from bodl.learner.voters.voter import Voter
from bodl.native.arrays import Arrays, by_field, copied, from_fields
from bodl.native.ragged import RaggedRows, packed, rows_of
from bodl.sections import Section

PENDING_SECTION = "held"
_NESTED = {"lead": Architecture, "steady": Architecture, "gains": Gains}


def _named(prefix: str, owner: object, *names: str) -> Arrays:
    return {prefix + name: getattr(owner, name) for name in names}


def _fixed_arrays(model: ModelState) -> Arrays:
    """Views of the state whose size follows from the recipe, the classes and the inputs."""
    named = _named("", model, "counters", "generator", "ddm", "trigger", "sure_trigger", "runs")
    named |= _named("", model.vocabulary, "sizes", "columns", "candidates")
    named |= _named("memory.", model.memory, "counters", "kept", "classes", "recalled")
    named |= _named("slow_columns.", model.slow_columns, *slow_columns.STORED)
    named |= {"whitening": model.vocabulary.whitening[:SCORES], "mixer": model.mixer.state}
    for name, network in model.networks._asdict().items():
        named |= _named(f"{name}.", network, *STATE)
    views = by_field(named)
    del views["columns.next"]
    return views


def _rows_arrays(name: str, rows: RaggedRows, count: int) -> Arrays:
    return {f"{name}.lengths": rows.lengths[:count], f"{name}.items": packed(rows).items}


def _read_rows(arrays: Arrays, name: str, item: np.dtype[Any]) -> RaggedRows:
    return rows_of(arrays[f"{name}.lengths"].copy(), from_fields(arrays, f"{name}.items", item))


def save_state(model: ModelState, facts: Mapping[str, Any]) -> dict[str, Section]:
    model = trimmed(model)
    memory, pending = model.memory, model.pending
    recipe = model.recipe._asdict()
    recipe |= {name: recipe[name]._asdict() for name in _NESTED}
    arrays = _fixed_arrays(model) | _rows_arrays("memory.inputs", memory.inputs, len(memory.kept))
    for name, rows in model.raw_episodes._asdict().items():
        arrays |= _rows_arrays(f"raw_episodes.{name}", rows, len(rows.lengths))
    for voter, state in present(model.voters):
        arrays |= _named(f"voters.{voter.name}.", state, *voter.stored)
    count = len(np.trim_zeros(pending.predictions["pending"], "b"))
    waiting = {"predictions": pending.predictions[:count]}
    for name in ROW_ITEMS:
        waiting |= _rows_arrays(name, getattr(pending, name), count)
    voters = [voter.name for voter, _ in present(model.voters)]
    return {
        "learner": Section({**facts, "recipe": recipe, "voters": voters}, copied(arrays)),
        PENDING_SECTION: Section({}, copied(waiting)),
    }


def load_state(sections: Mapping[str, Section], max_inputs: int) -> ModelState:
    facts, arrays = sections["learner"]

    def read_voter(voter: Voter[Any], state: Any) -> Any:
        for name in voter.stored:
            array = from_fields(arrays, f"voters.{voter.name}.{name}", getattr(state, name).dtype)
            state = state._replace(**{name: array})
        return state

    if unknown := sorted({*facts["voters"]} - {voter.name for voter in VOTERS}):
        raise NewerFormatError(f"its model has the voter {unknown[0]!r}, which this release lacks")
    nested = {name: kind(**facts["recipe"][name]) for name, kind in _NESTED.items()}
    model = new_state(Recipe(**facts["recipe"] | nested), 0, max_inputs, facts["voters"])
    input_size = int(arrays["sizes.inputs"][0])
    model = reshaped(model, int(arrays["counters.classes"][0]), input_size)
    for path, view in _fixed_arrays(model).items():
        view[...] = arrays[path]
    raw = (
        _read_rows(arrays, f"raw_episodes.{name}", np.dtype(item))
        for name, item in RAW_ITEMS.items()
    )
    model = model._replace(
        raw_episodes=RawEpisodes(*raw),
        vocabulary=with_capacity(model.vocabulary, input_size),
        voters=replaced(model.voters, read_voter),
        memory=model.memory._replace(inputs=_read_rows(arrays, "memory.inputs", KEPT_INPUT)),
    )
    if PENDING_SECTION not in sections:
        return model
    waiting = sections[PENDING_SECTION].arrays
    rows = (_read_rows(waiting, name, np.dtype(item)) for name, item in ROW_ITEMS.items())
    return model._replace(pending=Pending(from_fields(waiting, "predictions", PREDICTION), *rows))
