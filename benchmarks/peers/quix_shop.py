"""The shop in Quix Streams, exactly once: BOOTSTRAP GROUP PREFIX OUTPUT INTERVAL_S WINDOW_S.

It keeps hand-made features in dictionaries, and scores each payment with LightGBM.
"""

import math
import sys
import tempfile
from collections import defaultdict, deque
from datetime import datetime

import lightgbm
import numpy as np
from event_models import LIGHTGBM
from quixstreams import Application

HOUR, DAY = 3600, 86_400
REFIT_S = 10 * DAY
_MODEL = LIGHTGBM | {"feature_fraction": 0.8, "min_data_in_leaf": 20}  # For few features.


def _seconds(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


class Customer:
    def __init__(self) -> None:
        self.since_s = self.reset_s = self.paid_s = math.nan
        self.count, self.total = 0, 0.0
        self.devices, self.cards, self.countries = set(), set(), defaultdict(int)
        self.payments, self.failures = deque(), deque()  # Their times, for an hour.


def _in_last_hour(times: deque, now_s: float) -> int:
    while times and times[0] < now_s - HOUR:
        times.popleft()
    return len(times)


class FraudModel:
    def __init__(self, window_s: float) -> None:
        self.window_s, self.due_s, self.booster = window_s, None, None
        self.customers, self.users_of = defaultdict(Customer), defaultdict(set)
        self.seen: dict[str, tuple[float, list[float]]] = {}  # Each payment's time and features.
        self.labels: dict[str, bool] = {}

    def take_customer(self, row: dict) -> None:
        self.customers[row["customer_id"]].since_s = _seconds(row["since"])

    def take_auth(self, record: dict) -> None:
        if record["type"] == "reset":
            self.customers[record["user_id"]].reset_s = _seconds(record["at"])
        elif record["type"] == "failed":
            self.customers[record["user_id"]].failures.append(_seconds(record["at"]))

    def take_label(self, record: dict) -> None:
        self.labels[record["payment_id"]] = record.get("verdict", "fraud") == "fraud"

    def features(self, event: dict, now_s: float) -> list[float]:
        name, payment, device = event["customer"]["id"], event["payment"], event["device"]["id"]
        it, amount, users = self.customers[name], payment["amount"], self.users_of[device]
        goods = [item["good"] for item in event["basket"]]
        features = [
            amount,
            amount * it.count / it.total if it.count else math.nan,
            goods.count("voucher") / len(goods),
            goods.count("music") / len(goods),
            now_s - it.since_s,
            it.count,
            now_s - it.paid_s,
            _in_last_hour(it.payments, now_s),
            device in it.devices,
            payment["card"] in it.cards,
            len(it.cards),
            it.countries[event["country"]] / it.count if it.count else math.nan,
            len(users),
            name in users,
            now_s - it.reset_s,
            _in_last_hour(it.failures, now_s),
        ]
        it.count, it.total, it.paid_s = it.count + 1, it.total + amount, now_s
        it.countries[event["country"]] += 1
        it.payments.append(now_s)
        it.devices.add(device)
        it.cards.add(payment["card"])
        users.add(name)
        return features

    def refit(self, now_s: float) -> None:
        """On the payments whose windows have closed."""
        closed = [it for it, (time_s, _) in self.seen.items() if time_s < now_s - self.window_s]
        rows = np.array([self.seen[it][1] for it in closed], np.float32)
        labels = np.array([self.labels.get(it, False) for it in closed], np.float32)
        self.booster = lightgbm.train(_MODEL, lightgbm.Dataset(rows, labels))

    def score(self, event: dict) -> dict:
        name, now_s = event["payment"]["id"], _seconds(event["at"])
        self.due_s = self.due_s or now_s + self.window_s + DAY
        if now_s >= self.due_s:
            self.refit(now_s)
            self.due_s += REFIT_S
        features = self.features(event, now_s)
        self.seen[name] = now_s, features
        if self.booster is None:
            return {"id": name, "probability": None}
        [probability] = self.booster.predict(np.array([features], np.float32), num_threads=1)
        return {"id": name, "probability": float(probability)}


def main(
    bootstrap: str, group: str, prefix: str, sink: str, interval_s: str, window_s: str
) -> None:
    model = FraudModel(float(window_s))
    with tempfile.TemporaryDirectory() as state_dir:
        app = Application(
            bootstrap,
            consumer_group=group,
            auto_offset_reset="earliest",
            processing_guarantee="exactly-once",
            commit_interval=float(interval_s),
            state_dir=state_dir,
            loglevel="WARNING",
        )
        frame = app.dataframe(app.topic(f"{prefix}events"))
        frame = frame.filter(lambda it: it["type"] == "payment").apply(model.score)
        sides = {"customers": model.take_customer, "auth": model.take_auth}
        for topic, take in (
            sides | dict.fromkeys(("disputes", "reviews"), model.take_label)
        ).items():
            # Concatenated topics are consumed in the order of their timestamps. `take` passes
            # nothing on.
            frame = frame.concat(app.dataframe(app.topic(prefix + topic)).filter(take))
        frame.to_topic(app.topic(sink))
        app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
