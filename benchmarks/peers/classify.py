"""Runs a peer classifier, on its default settings, test-then-train: MODEL STREAM DELAY RESULT."""

import sys
import time
from collections import deque

import numpy as np

BATCH = 1000


class River:
    def __init__(self, name: str) -> None:
        from river import ensemble, forest

        self.model = (forest.ARFClassifier if name == "arf" else ensemble.SRPClassifier)(seed=1)
        self.predict, self.learn = self.model.predict_proba_one, self.model.learn_one

    def encode(self, names: list[str], row: list[float]) -> dict[str, float]:
        return dict(zip(names, row, strict=True))


class VowpalWabbit:
    """Linear. On its defaults it gives a class; with logistic loss, one of two probabilities."""

    def __init__(self, name: str, classes: int) -> None:
        from vowpalwabbit import Workspace

        self.binary = name == "vw-logistic"
        options = "--loss_function logistic --link logistic" if self.binary else f"--oaa {classes}"
        self.model = Workspace(f"--quiet {options}")

    def encode(self, names: list[str], row: list[float]) -> str:
        return "| " + " ".join(f"{k}:{v}" for k, v in zip(names, row, strict=True) if v)

    def predict(self, features: str) -> dict[int, float]:
        answer = self.model.predict(features)
        return {0: 1 - answer, 1: answer} if self.binary else {answer - 1: 1.0}

    def learn(self, features: str, label: int) -> None:
        self.model.learn(f"{2 * label - 1 if self.binary else label + 1} {features}")


def main(name: str, stream_path: str, delay: str, result_path: str) -> None:
    with np.load(stream_path) as stream:
        numbers, codes, truth = stream["numbers"], stream["codes"], stream["truth"]
    classes, categories = truth.max() + 1, codes.max(initial=-1) + 1
    names = [f"x{column}" for column in range(numbers.shape[1] + categories)]
    model = VowpalWabbit(name, classes) if name.startswith("vw") else River(name)
    probabilities = np.zeros((len(truth), classes), np.float32)
    waiting, lag, seconds = deque(), int(delay), np.zeros(2)

    for start in range(0, len(truth), BATCH):
        batch = slice(start, start + BATCH)
        one_hot = np.eye(categories)[codes[batch]].sum(axis=1)
        rows = [model.encode(names, row) for row in np.hstack((numbers[batch], one_hot)).tolist()]
        records, answers = list(zip(rows, truth[batch].tolist(), strict=True)), []
        seconds -= time.process_time(), time.perf_counter()
        for record in records:
            answers.append(model.predict(record[0]))
            waiting.append(record)
            if len(waiting) > lag:
                model.learn(*waiting.popleft())
        seconds += time.process_time(), time.perf_counter()
        for row, answer in enumerate(answers, start):
            for label, probability in answer.items():
                probabilities[row, label] = probability
    np.savez(result_path, probabilities=probabilities, seconds=seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
