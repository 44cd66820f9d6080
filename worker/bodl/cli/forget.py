"""`bodl forget`: erase entities from an app."""

import contextlib
import sys
import time
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from bodl.cli.remembered import SETTINGS
from bodl.cli.signals import stop_requests
from bodl.cli.state import Editing, EditingOptions, confirm
from bodl.cli.stream_options import split_commas
from bodl.errors import BodlError, SettingsError
from bodl.kafka.client.metadata import members_of
from bodl.kafka.client.retry import Retry
from bodl.kafka.state.app_settings import values_of
from bodl.read.settings import key_parts
from bodl_schemas.fields import folded

if TYPE_CHECKING:
    from bodl.kafka.admin.forget import Forgetting

_MOST_IDS, _LONGEST_ID = 100_000, 10_000
_LOOK_S = 0.5


def forget(
    context: Context,
    entities: Annotated[
        list[str] | None,
        Argument(metavar="FIELD=VALUE", help="An entity field, and an id.", show_default=False),
    ] = None,
    *,
    from_file: Annotated[
        Path | None,
        Option(metavar="FILE", help="More of them, one to a line. - is standard input."),
    ] = None,
    wait_s: Annotated[float, Option(min=0, help="How long to wait for the workers.")] = 600.0,
    compact_within_s: Annotated[
        float,
        Option(min=1, max=1e9, help="Kafka is to remove the erased records within this time."),
    ] = 86_400.0,
    editing: EditingOptions,
) -> None:
    """Erase all that the app keeps about these entities, whether or not its workers run.

    Older snapshots hold them too, so those are discarded.
    """
    from bodl.kafka.admin.forget import COMMAND_DAYS, Forgetting

    connection, names = editing.connection, editing.names
    settings = values_of(context.meta[SETTINGS])
    fields = split_commas([*settings.get("entity", ()), *settings.get("same_entity", ())])
    joined = [path for side in names.side_inputs for path in side.event_paths]
    wanted = _parsed([*(entities or ()), *_lines(from_file)], [*fields, *joined], names.app)
    count = sum(map(len, wanted.values()))
    what = f"{count:,} {'entity' if count == 1 else 'entities'}"
    question = f"Erase {what} from {names.app}, and discard its older snapshots?"
    confirm(question, editing.yes or not sys.stdin.isatty())
    request = Forgetting(connection, names, wanted, manage_topics=editing.settings.manage_topics)
    within_s = request.bound_compaction(compact_within_s)
    undone, is_edited = _await(request, editing, wait_s)
    if is_edited or not undone:
        with stop_requests():  # It must put back a setting of the topic.
            within_s = within_s if request.roll_state() else None
    if undone:
        models = f"model {', '.join(map(str, undone))}"
        raise BodlError(
            f"Erased {what} from the stored state, but {models} has unread input that may name "
            f"them. Start the workers within {COMMAND_DAYS} days, and they erase that too."
            if is_edited
            else f"The erasure is not yet done in {models}. The command waits for {COMMAND_DAYS} "
            f"days. See `bodl status` for a backlog, and check that the workers are of this "
            f"release and may read {request.topic}. Run this again to wait again."
        )
    request.delete_commands()
    left = [_about_unsearched(it, *found) for it in wanted if (found := request.unsearched(it))[0]]
    print(f"Erased {what} from {names.app}{', except as follows' if left else ''}.")
    if within_s is not None:
        print(f"Kafka removes the older records of {names.state} within {_duration(within_s)}.")
    for field in wanted.keys() - set(fields):
        print(f"{field} is no --entity, so only its context and table rows could be found.")
    if left:
        raise BodlError(" ".join(left))


def _about_unsearched(field: str, events: int, kept_s: float) -> str:
    return (
        f"{events:,} events that wait for labels came before {field} was an --entity, so nothing "
        f"says whose they are, and they stay. They leave after another {_duration(ceil(kept_s))} "
        "of event time, or later if labels are silent. Run this again then, as the model may "
        "have remembered some."
    )


def _await(request: "Forgetting", editing: Editing, wait_s: float) -> tuple[list[int], bool]:
    """The models that are not done, and whether their state was edited as no worker ran."""
    from bodl.kafka.admin.editor import WorkersRunning

    until, has_run, is_edited = time.monotonic() + wait_s, False, False
    while undone := request.undone_models():
        if members_of(editing.connection, editing.names.app, Retry(30)):
            has_run = True
        elif not is_edited:
            with contextlib.suppress(WorkersRunning):  # One has just started, and will do it.
                with editing._replace(yes=True).after_asking("") as editor:
                    editor.erase()
                is_edited = True
                continue
        # Workers that have only just gone are likely to come back.
        if time.monotonic() >= until or (is_edited and not has_run):
            break
        time.sleep(_LOOK_S)
    return undone, is_edited


def _lines(path: Path | None) -> list[str]:
    if path is None:
        return []
    try:
        text = sys.stdin.read() if str(path) == "-" else path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise SettingsError(f"{path} is not UTF-8 text. Save it as that.") from None
    return [line for line in text.replace("\r\n", "\n").split("\n") if line.strip()]


def _parsed(pairs: list[str], fields: list[str], app: str) -> dict[str, list[str]]:
    """No message quotes an entry, as logs must not say who was erased."""
    if not fields:
        raise SettingsError(
            f"The app {app} has no --entity and no join, so it cannot tell whose its records are. "
            "Check --app, or discard all that it keeps: see the docs on personal data."
        )
    if not 1 <= len(pairs) <= _MOST_IDS:
        raise SettingsError(
            f"There are {len(pairs):,} entities. Give 1 to {_MOST_IDS:,}, as in {fields[0]}=42."
        )
    known = {folded(it): it for it in reversed(fields)}
    found: dict[str, dict[str, None]] = {}
    for number, pair in enumerate(pairs, 1):
        name, _, id = (it.strip() for it in pair.partition("="))
        if (field := known.get(folded(name))) is None or not id:
            choices = ", ".join(dict.fromkeys(fields))
            complaint = f"is not FIELD=VALUE with a field of {app}. Its fields are {choices}"
        elif len(id) > _LONGEST_ID or id != id.encode(errors="replace").decode():
            complaint = f"has an unusable id. Give up to {_LONGEST_ID:,} characters of UTF-8"
        elif id.count("+") < len(key_parts(field)) - 1:
            complaint = f"lacks a part of {field}. Join the parts with +"
        else:
            found.setdefault(field, {})[id] = None
            continue
        raise SettingsError(f"Entry {number} {complaint}. Nothing was changed.")
    return {field: list(ids) for field, ids in found.items()}


def _duration(seconds: float) -> str:
    if seconds > 3 * 86_400:
        return f"{ceil(seconds / 86_400)} days"
    return f"{round(seconds / 3600, 1):g} hours" if seconds >= 7200 else f"{seconds:g} s"
