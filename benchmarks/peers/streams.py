"""Prints a stream that ships with River, or one of its generators, as JSON Lines: NAME ROWS."""

import itertools
import json
import sys

from river import datasets
from river.datasets import synth

PERIOD = 5000


def agrawal():
    """A new one of the first four functions every period."""
    for function in itertools.cycle(range(4)):
        generator = synth.Agrawal(function, seed=function, perturbation=0.05)
        yield from generator.take(PERIOD)


STREAMS = {
    "bananas": datasets.Bananas,
    "phishing": datasets.Phishing,
    "segments": datasets.ImageSegments,
    "shuttle": datasets.Shuttle,
    "Agrawal": agrawal,
    "LED": lambda: synth.LED(seed=1, noise_percentage=0.1, irrelevant_features=True),
    "moving RBF": lambda: synth.RandomRBFDrift(1, 1, n_classes=5, change_speed=0.0001),
    "random tree": lambda: synth.RandomTree(1, 1),
    "waveform": lambda: synth.Waveform(seed=1, has_noise=True),
}

if __name__ == "__main__":
    for features, label in itertools.islice(STREAMS[sys.argv[1]](), int(sys.argv[2])):
        numbers = {str(name): float(value) for name, value in features.items()}
        print(json.dumps({"features": numbers, "label": str(label)}))
