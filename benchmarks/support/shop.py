"""A seeded web shop on five topics. Each of its five frauds has honest look-alikes."""

import random
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

PARTITIONS = {"events": 12, "auth": 6, "customers": 6, "disputes": 6, "reviews": 6}
MINUTE, HOUR, DAY = 60, 3600, 86_400
START = 1_750_032_000
WINDOW_S = 14 * DAY  # A payment that is not disputed within it is honest.
_COUNTRIES = ("NL", "ES", "SE", "CA", "MX", "AU")
_GOODS = ("shoes", "shoes", "garden", "garden", "toys", "audio", "music", "voucher")
_BROWSERS = ("Chrome on Android", "Chrome on Windows", "Safari on iOS", "Firefox on Linux")
_MAIL = ("example.com", "example.org", "example.net")


class Message(NamedTuple):
    time_ms: int
    topic: str
    key: str
    value: bytes


class Payment(NamedTuple):
    time_s: float
    is_fraud: bool


def settings(prefix: str) -> str:
    """bodl's, for topics whose names begin so."""
    return f"""
events-topic = "{prefix}events"
where = {{ type = "payment" }}
id-field = "payment.id"
time-field = "at"
entity = ["customer.id", "device.id", "device.ip", "payment.card"]
text = ["customer.email"]
timeout-label = "legit"
label-timeout-s = {WINDOW_S}

[[labels]]
topic = "{prefix}disputes"
id-field = "payment_id"
value = "fraud"

[[labels]]
topic = "{prefix}reviews"
id-field = "payment_id"
label-field = "verdict"

[[context]]
topic = "{prefix}auth"
time-field = "at"
join = {{ user_id = "customer.id", device_id = "device.id" }}

[[tables]]
topic = "{prefix}customers"
join = {{ customer_id = "customer.id" }}
"""


def _iso(time_s: float) -> str:
    return datetime.fromtimestamp(time_s, UTC).isoformat(timespec="milliseconds")


class Shop:
    def __init__(self, days: int, visits: int, seed: int = 1) -> None:
        self._random = rng = random.Random(seed)
        self._end_s = START + days * DAY
        self.messages: list[Message] = []
        self.payments: dict[str, Payment] = {}
        self._regulars = [
            self._sign_up(START - rng.uniform(9, 900) * DAY) for _ in range(visits // 20)
        ]
        attacks = self._test_cards, self._work_accounts, self._take_over, self._pay_abroad
        for time_s in sorted(rng.uniform(START + HOUR, self._end_s) for _ in range(visits)):
            customer, chance = rng.choice(self._regulars), rng.random()
            if chance < 0.008:
                rng.choices(attacks, (1, 1, 6, 6))[0](customer, time_s)
            elif chance < 0.011:
                newcomer = self._sign_up(time_s - rng.uniform(1, 20) * MINUTE)
                self._pay(newcomer, time_s, True, amount=rng.uniform(50, 300), good="voucher")
            elif chance < 0.04:
                self._visit(self._sign_up(time_s - rng.expovariate(1 / (6 * HOUR))), time_s)
            else:
                self._visit(customer, time_s)
        self.messages.sort()

    def _name(self, kind: str) -> str:
        return f"{kind}-{self._random.getrandbits(40):010x}"

    def _send(self, topic: str, time_s: float, key: str, **value: object) -> None:
        if time_s < self._end_s:
            time_ms = int(1000 * max(time_s, START))
            self.messages.append(Message(time_ms, topic, key, msgspec.json.encode(value)))

    def _device(self) -> dict:
        ip = ".".join(map(str, self._random.choices(range(1, 220), k=4)))
        return {"id": self._name("d"), "ip": ip, "browser": self._random.choice(_BROWSERS)}

    def _sign_up(self, time_s: float) -> dict:
        rng, name = self._random, self._name("c")
        plan = rng.choice(("basic", "basic", "premium"))
        self._send("customers", time_s, name, customer_id=name, since=_iso(time_s), plan=plan)
        return {
            "who": {"id": name, "email": f"{self._name('m')}@{rng.choice(_MAIL)}"},
            "device": self._device(),
            "card": self._name("k"),
            "country": rng.choice(_COUNTRIES),
            "usual": rng.lognormvariate(3.5, 0.5),
        }

    def _log_in(self, customer: dict, time_s: float, kind: str) -> None:
        name, device = customer["who"]["id"], customer["device"]
        whose = {"user_id": name, "device_id": device["id"], "ip": device["ip"]}
        self._send("auth", time_s, name, type=kind, at=_iso(time_s), **whose)

    def _pay(
        self, customer: dict, time_s: float, is_fraud: bool, amount: float = 0, good: str = ""
    ) -> None:
        rng, name, who = self._random, self._name("p"), customer["who"]
        amount, count = amount or customer["usual"] * rng.lognormvariate(0, 0.5), rng.randint(1, 3)
        basket = [
            {"good": good or rng.choice(_GOODS), "price": round(amount / count, 2)}
            for _ in range(count)
        ]
        if rng.random() < 0.15:
            cart_s = time_s - rng.uniform(1, 10) * MINUTE
            cart = {"at": _iso(cart_s), "customer": who, "basket": basket}
            self._send("events", cart_s, who["id"], type="cart", **cart)
        payment = {"id": name, "amount": round(amount, 2), "card": customer["card"]}
        event = {"type": "payment", "at": _iso(time_s), "payment": payment, "customer": who}
        event |= {"device": customer["device"], "country": customer["country"], "basket": basket}
        self._send("events", time_s, who["id"], **event)
        if time_s < self._end_s:
            self.payments[name] = Payment(time_s, is_fraud)
        if rng.random() < (0.25 if is_fraud else 0.01):
            verdict = "fraud" if is_fraud else "legit"
            self._send("reviews", time_s + HOUR, name, payment_id=name, verdict=verdict)
        elif is_fraud:
            dispute_s = time_s + rng.uniform(0.1, 0.95) * WINDOW_S
            self._send("disputes", dispute_s, self._name("x"), payment_id=name)

    def _visit(self, customer: dict, time_s: float) -> None:
        rng = self._random
        if rng.random() < 0.01:
            customer["device"] = self._device()
        if rng.random() < 0.01:
            customer = customer | {"country": rng.choice(_COUNTRIES)}
        for kind, share in (("failed", 0.03), ("reset", 0.005), ("login", 0.2)):
            if rng.random() < share:
                self._log_in(customer, time_s - rng.uniform(0.5, 20) * MINUTE, kind)
        if rng.random() < 0.05:
            for song in range(rng.choice((1, 1, 1, 2, 3))):
                self._pay(customer, time_s + song * rng.uniform(40, 400), False, 1.29, "music")
        else:
            self._pay(customer, time_s, False)

    def _test_cards(self, victim: dict, time_s: float) -> None:
        for attempt in range(self._random.randint(5, 12)):
            self._pay(
                victim | {"card": self._name("k")}, time_s + 30 * attempt, True, 1.29, "music"
            )

    def _work_accounts(self, _: dict, time_s: float) -> None:
        rng, thief = self._random, {"device": self._device()}
        for victim in rng.sample(self._regulars, rng.randint(5, 12)):
            self._pay(victim | thief, time_s + rng.uniform(0, DAY), True)

    def _take_over(self, victim: dict, time_s: float) -> None:
        thief = victim | {"device": self._device()}
        for minutes in range(self._random.randint(1, 5)):
            self._log_in(thief, time_s - (10 + minutes) * MINUTE, "failed")
        self._log_in(thief, time_s - 5 * MINUTE, "reset")
        self._pay(thief, time_s, True)

    def _pay_abroad(self, victim: dict, time_s: float) -> None:
        country = self._random.choice([it for it in _COUNTRIES if it != victim["country"]])
        self._pay(victim | {"device": self._device(), "country": country}, time_s, True)
