"""Runs a peer on the features of `number_features`: MODEL FEATURES RESULT.

The result has a value, a lower and an upper bound for the latter half of the rows. The rest is NaN,
and so are the bounds of a peer that gives none.
"""

import sys
import time

import numpy as np
from event_features import arrivals_by_row
from event_models import LIGHTGBM, REFITS, usable_rows

OBJECTIVES = (
    {"objective": "l1"},
    {"objective": "quantile", "alpha": 0.05},
    {"objective": "quantile", "alpha": 0.95},
)


def lightgbm(stream: dict[str, np.ndarray]) -> np.ndarray:
    import lightgbm

    table = np.hstack((stream["codes"], stream["numbers"]), dtype=np.float32)
    codes = list(range(stream["codes"].shape[1]))
    estimates = np.full((len(table), len(OBJECTIVES)), np.nan)
    for served in np.array_split(np.arange(len(table) // 2, len(table)), REFITS):
        known = usable_rows(stream, served[0], 0)
        rows = lightgbm.Dataset(table[known], stream["label"][known], categorical_feature=codes)
        for column, objective in enumerate(OBJECTIVES):
            model = lightgbm.train(LIGHTGBM | objective, rows)
            estimates[served, column] = model.predict(table[served], num_threads=1)
    return estimates


def river(name: str, stream: dict[str, np.ndarray]) -> np.ndarray:
    """Each row is learned when its label arrives, with the features that it had when it came."""
    from river import forest, linear_model, optim, preprocessing

    numbers, codes, labels = stream["numbers"], stream["codes"], stream["label"].tolist()
    names = [f"x{column}" for column in range(numbers.shape[1])]
    code_names = [f"c{column}" for column in range(codes.shape[1])]
    if name == "river-forest":
        model = forest.ARFRegressor(seed=1, nominal_attributes=code_names)
    else:
        # With its default optimiser, it diverges on so many correlated features.
        linear = linear_model.LinearRegression(optim.SGD(0.0003), loss=optim.losses.Absolute())
        model = preprocessing.StandardScaler() | preprocessing.TargetStandardScaler(linear)

    def encode(row: int) -> dict[str, float]:
        known = zip(names, numbers[row].tolist(), strict=True)
        coded = dict(zip(code_names, codes[row].tolist(), strict=True))
        if name == "river-forest":
            return {key: value if value == value else -1 for key, value in known} | coded
        present = {key: value for key, value in known if value == value}
        return present | {f"{key}={value}": 1.0 for key, value in coded.items()}

    estimates = np.full((len(labels), len(OBJECTIVES)), np.nan)
    for row, arrived in enumerate(arrivals_by_row(stream["known_from"])):
        for earlier in arrived:
            model.learn_one(encode(earlier), labels[earlier])
        if row >= len(labels) // 2:
            estimates[row, 0] = model.predict_one(encode(row))
    return estimates


def main(model: str, features_path: str, result_path: str) -> None:
    with np.load(features_path) as saved:
        stream = dict(saved)
    estimates = lightgbm(stream) if model == "lightgbm" else river(model, stream)
    np.savez_compressed(result_path, estimates=estimates)
    print(f"{model} took {time.process_time():.0f} s of CPU time", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
