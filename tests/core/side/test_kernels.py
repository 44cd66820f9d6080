"""The side inputs' kernels agree with plain Python."""

import math
import random

import msgspec
import numpy as np

from bodl.core.side import entries
from bodl.core.side.own_fields import NO_MARK, mark_of, own_fields
from bodl.core.side.unpacking import FLAG, OTHER, REAL, TEXT, WHOLE, unpack
from bodl.read.batch import features_from_rows
from bodl.read.inputs import Inputs
from tests.core.side.helpers import seen, side, task_with


def test_every_width_of_message_pack_is_read():
    wholes = [sign * 2**bits + off for bits in range(63) for sign in (1, -1) for off in (0, -1)]
    cases = [(it, WHOLE, float(it)) for it in (*wholes, 2**64 - 1)]
    cases += [(-1.5e300, REAL, -1.5e300), (True, FLAG, 1), (False, FLAG, 0)]
    for count in (0, 15, 16, 31, 32, 255, 256, 2**16):
        cases += [("x" * count, TEXT, count), ([0] * count, OTHER, count)]
        cases.append((dict.fromkeys(range(count)), OTHER, count))
    for value, *expected in cases:
        data = np.frombuffer(msgspec.msgpack.encode(value), np.uint8)
        *found, end = unpack(data, 0)
        assert found == expected
        assert isinstance(value, dict) or len(data) - end == found[1] * (found[0] in (TEXT, OTHER))
    assert math.isnan(unpack(np.frombuffer(msgspec.msgpack.encode(None), np.uint8), 0)[1])


def test_texts_and_whole_numbers_get_the_marks_that_records_give_them():
    texts, wholes = ["@AZ[`az{", "Straße", "İ\ud800"], [0, 7, -10, 1000, 2**62]
    features = features_from_rows([{"x": it} for it in (*texts, *wholes, 0.5, math.inf, "")])
    inputs = Inputs(features, [], [], [], {})
    marks = own_fields(inputs, entries.NameBook()).marks.tolist()
    assert marks == [*(mark_of(str(it)) for it in (*texts, *wholes)), *[NO_MARK] * 3]


def test_an_events_own_field_stands_and_so_does_the_first_tables():
    tables = [side("tables", it, join={"who": "user"}) for it in ("one", "two")]
    sent = [(it, 0, {"who": "ann", "tier": it, "n": 1, it: 2}) for it in ("two", "one")]
    found = seen(
        task_with(*tables), [*sent, ("events", 1, {"id": "a", "user": "ann", "user.n": 5})]
    )
    assert [found["a"][f"user.{it}"] for it in ("tier", "n", "one", "two")] == ["one", 5, 2, 2]


def test_features_do_not_depend_on_the_batch_while_kinds_and_pairs_change(monkeypatch):
    """A batch is described at its end, by when `ip` has been taken for an id."""
    rng, sent = random.Random(3), []
    for at in range(160):
        user, ip = f"u{rng.randrange(3)}", f"ip{rng.randrange(60)}"
        sent.append(("logins", at, {"who": user, "ip": ip, "cost": at % 7}))
        own = {"address": ip, "earlier" if at < 70 else "later": ip, "cost": 3}
        sent.append(("events", at, {"id": str(at), "user": user, **own}))
    logins = side("context", "logins", join={"who": "user"})
    whole, task, cut = seen(task_with(logins), sent), task_with(logins), {}
    monkeypatch.setattr(entries, "_MOST_KEPT", 100)  # Its names are then often forgotten.
    for at in range(0, len(sent), 2):
        cut |= seen(task, sent[at : at + 2])
    assert whole == cut
    assert [any(it.startswith("ip=") for it in whole[at]) for at in ("20", "150")] == [True, False]
    assert ["ip of user:same as later" in whole[at] for at in ("100", "150")] == [False, True]
