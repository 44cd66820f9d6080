"""Accounts that are taken over. Their payments look like any other, and only the logins tell."""

import json
from collections.abc import Callable, Iterable, Iterator
from random import Random

from bodl.read.side_inputs import SideInput
from bodl_schemas import Event

_TAKEOVERS = 0.005  # Of the honest payments. So are the others:
_HONEST = {"login.failed": 0.02, "password.reset": 0.001, "login.ok": 0.1}
_LONGEST_LEAD_S = 900


def logins_input(topic: str) -> SideInput:
    return SideInput.of(
        "context", {"topic": topic, "join": {"user": "customer"}, "time-field": "at"}
    )


def with_takeovers(
    payments: Iterable[Event], taken_over: set[str], send: Callable[[str, str, int], None]
) -> Iterator[Event]:
    """Each payment's logins are sent before it is given: their key, value and timestamp."""
    rng = Random(0)
    for payment in payments:
        features = payment["features"]
        assert isinstance(features, dict)
        kinds = [kind for kind, share in _HONEST.items() if rng.random() < share]
        if payment["label"] == "0" and rng.random() < _TAKEOVERS:
            kinds = ["login.failed"] * rng.randint(1, 4) + ["password.reset"]
            payment = payment | {"label": "1"}
            taken_over.add(str(payment["id"]))
        user, paid_s = features["customer"], int(str(features["time"]))
        times_s = sorted(paid_s - rng.randint(30, _LONGEST_LEAD_S) for _ in kinds)
        for kind, at in zip(kinds, times_s, strict=True):
            send(str(user), json.dumps({"user": user, "at": at, "type": kind}), at * 1000)
        yield payment
