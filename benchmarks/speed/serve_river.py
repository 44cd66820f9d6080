"""River's forest behind bodl's server: SITE_PACKAGES PORT LEARNED_PER_S TRAINED_ROWS."""

import itertools
import json
import sys
import threading
import time

from benchmarks.speed.serve_load import payments
from bodl.cli.signals import stop_requests
from bodl.serve.models import Models, Served
from bodl.serve.server import serve
from bodl.serve.settings import ServeSettings

_PAUSE_S = 0.005


def _features(event: dict) -> dict:
    hour = event["time"] // 3600 % 24
    return {"hour": hour} | {name: event[name] for name in ("customer", "terminal", "amount")}


class Forest(Models):
    """It learns one record at a time under the same lock, as the follower does a few."""

    def __init__(self, per_s: int, trained: int) -> None:
        from river import forest

        super().__init__(Served({0: self}))
        self._forest = forest.ARFClassifier(seed=1, max_share_to_split=1.0)
        self._events, self._per_s, self._step = itertools.cycle(payments(50_000)), per_s, 0
        for _ in range(trained):
            self._learn()

    def _learn(self) -> None:
        event = next(self._events)
        with self.lock:
            self._forest.learn_one(_features(event), str(event["label"]))
            self._step += 1

    def run(self, stop: threading.Event) -> None:
        began, first = time.monotonic(), self._step
        while not stop.wait(_PAUSE_S):
            while self._step - first < (time.monotonic() - began) * self._per_s:
                if stop.is_set():
                    return
                self._learn()

    def peek(self, events, reason_count=0) -> list[dict]:
        answers = []
        for event in map(json.loads, events.values):
            chances = self._forest.predict_proba_one(_features(event))
            answer = {"id": str(event["id"]), "prediction": max(chances, key=chances.get)}
            answers.append(answer | {"probabilities": chances, "model_step": self._step})
        return answers


if __name__ == "__main__":
    sys.path.append(sys.argv[1])
    port, per_s, trained = map(int, sys.argv[2:])
    models = Forest(per_s, trained)
    with stop_requests() as stop:
        serve(models, ServeSettings(port=port), stop)
