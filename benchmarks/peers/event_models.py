"""Runs a peer on the features of `event_features`: MODEL FEATURES WINDOW_S RESULT.

The result has the probability of the positive class for the latter half of the rows, else NaN.
WINDOW_S is how long silence takes to become a label, or 0 if it never does.
"""

import sys
import time

import numpy as np
from event_features import arrivals_by_row

REFITS = 10
LIGHTGBM = {
    "objective": "binary",
    "num_iterations": 120,
    "num_leaves": 31,
    "learning_rate": 0.07,
    "min_data_in_leaf": 50,
    "feature_fraction": 0.4,
    "lambda_l2": 10,
    "max_bin": 63,
    "num_threads": 1,
    "seed": 1,
    "verbose": -1,
}


def usable_rows(stream: dict[str, np.ndarray], row: int, window_s: int) -> np.ndarray:
    """An open window could have only a positive label, so it is left out."""
    has_closed = stream["time"] + window_s <= stream["time"][row]
    return np.flatnonzero((stream["known_from"] <= row) & has_closed)


def lightgbm(stream: dict[str, np.ndarray], window_s: int) -> np.ndarray:
    import lightgbm

    table = np.hstack((stream["codes"], stream["numbers"]), dtype=np.float32)
    codes = list(range(stream["codes"].shape[1]))
    probabilities = np.full(len(table), np.nan)
    for served in np.array_split(np.arange(len(table) // 2, len(table)), REFITS):
        known = usable_rows(stream, served[0], window_s)
        rows = lightgbm.Dataset(table[known], stream["label"][known], categorical_feature=codes)
        probabilities[served] = lightgbm.train(LIGHTGBM, rows).predict(table[served], num_threads=1)
    return probabilities


def test_then_train(model, stream: dict[str, np.ndarray]) -> np.ndarray:
    """Each row is learned when its label arrives, with the features that it had when it came."""
    labels = stream["label"].tolist()
    probabilities = np.full(len(labels), np.nan)
    for row, arrived in enumerate(arrivals_by_row(stream["known_from"])):
        for earlier in arrived:
            model.learn(earlier, labels[earlier])
        if row >= len(labels) // 2:
            probabilities[row] = model.predict(row)
    return probabilities


class RiverForest:
    def __init__(self, numbers: np.ndarray, codes: np.ndarray) -> None:
        from river import forest

        self.numbers, self.codes = np.nan_to_num(numbers, nan=-1), codes
        self.names = [f"x{column}" for column in range(codes.shape[1] + numbers.shape[1])]
        # By default a leaf never splits while one class has over 99% of it.
        self.model = forest.ARFClassifier(
            seed=1, max_share_to_split=1.0, nominal_attributes=self.names[: codes.shape[1]]
        )

    def encode(self, row: int) -> dict[str, float]:
        values = self.codes[row].tolist() + self.numbers[row].tolist()
        return dict(zip(self.names, values, strict=True))

    def predict(self, row: int) -> float:
        return self.model.predict_proba_one(self.encode(row)).get(True, 0.0)

    def learn(self, row: int, label: bool) -> None:
        self.model.learn_one(self.encode(row), label)


class VowpalWabbit:
    """Linear, with logistic loss."""

    def __init__(self, numbers: np.ndarray, codes: np.ndarray) -> None:
        from vowpalwabbit import Workspace

        self.numbers, self.codes = np.nan_to_num(numbers), codes
        self.template = "|" + "".join(f" c{column}=%d" for column in range(codes.shape[1]))
        self.template += "".join(f" x{column}:%.5g" for column in range(numbers.shape[1]))
        self.model = Workspace("--quiet --loss_function logistic --link logistic")

    def encode(self, row: int) -> str:
        return self.template % (*self.codes[row].tolist(), *self.numbers[row].tolist())

    def predict(self, row: int) -> float:
        return self.model.predict(self.encode(row))

    def learn(self, row: int, label: bool) -> None:
        self.model.learn(f"{1 if label else -1} {self.encode(row)}")


STREAMING = {"river-forest": RiverForest, "vw": VowpalWabbit}


def main(model: str, features_path: str, window_s: str, result_path: str) -> None:
    with np.load(features_path) as saved:
        stream = dict(saved)
    if model == "lightgbm":
        probabilities = lightgbm(stream, int(window_s))
    else:
        probabilities = test_then_train(
            STREAMING[model](stream["numbers"], stream["codes"]), stream
        )
    np.savez_compressed(result_path, probabilities=probabilities)
    print(f"{model} took {time.process_time():.0f} s of CPU time", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
