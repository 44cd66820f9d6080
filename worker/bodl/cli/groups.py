"""Option groups, which let a command receive one settings object in place of many options."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Annotated, Any, get_args

from typer.models import OptionInfo

Built = Mapping[Callable[..., Any], Any]
"""The groups that have been built already, by their builder."""
_NONE: Built = {}


@dataclass(frozen=True)
class Group:
    """Marks a parameter as the result of `build`, whose own parameters are options or groups.

    `title` heads the group's options in the help.
    """

    build: Callable[..., Any]
    title: str | None = None


def _parameters(function: Callable[..., Any]) -> Iterator[tuple[inspect.Parameter, Group | None]]:
    for parameter in inspect.signature(function, eval_str=True).parameters.values():
        marks = get_args(parameter.annotation)[1:]
        yield parameter, next((mark for mark in marks if isinstance(mark, Group)), None)


def flatten(function: Callable[..., Any], title: str | None = None) -> dict[str, inspect.Parameter]:
    """The function's parameters with groups opened out. Groups may share one by its name."""
    flat: dict[str, inspect.Parameter] = {}
    for parameter, group in _parameters(function):
        if group:
            for name, member in flatten(group.build, group.title or title).items():
                flat.setdefault(name, member)
        else:
            flat[parameter.name] = parameter.replace(
                kind=parameter.KEYWORD_ONLY, annotation=_under(title, parameter.annotation)
            )
    return flat


def _under(title: str | None, annotation: Any) -> Any:
    match get_args(annotation):
        case (base, OptionInfo(rich_help_panel=None) as option):
            titled = copy(option)
            titled.rich_help_panel = title
            return Annotated[base, titled]
    return annotation


def call(function: Callable[..., Any], values: Mapping[str, Any], built: Built = _NONE) -> Any:
    """Call a function with the values of its flattened parameters, building its groups first."""
    return function(**arguments(function, values, built))


def arguments(
    function: Callable[..., Any], values: Mapping[str, Any], built: Built = _NONE
) -> dict[str, Any]:
    def build(group: Group) -> Any:
        return built[group.build] if group.build in built else call(group.build, values, built)

    return {
        it.name: build(group) if group else values[it.name] for it, group in _parameters(function)
    }
