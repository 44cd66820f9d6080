"""With NUMBA_DISABLE_JIT=1 the learner is plain Python, for debuggers and coverage."""

import json

import numpy as np

from tests.learner.helpers import delayed, learner_of, plane, take, uncompiled

_PROGRAM = """
import json
from bodl import drift
from bodl.learner.memory import bilevel
from tests.learner.helpers import *

found = {}
for preset, count in (("default", 70), ("paper", 5)):
    learner = learner_of(preset, learning_rate=0.001)
    found[preset] = take(learner, delayed(*plane(count, classes=3), 2)).probabilities.tolist()
    bilevel.adapt(None, restored(learner).model, 1)
drift.warm_up()
print(json.dumps(found))
"""


def test_it_predicts_what_the_kernels_do():
    """Up to rounding, and with no warning from NumPy."""
    found = json.loads(uncompiled(_PROGRAM))
    for preset, count in (("default", 70), ("paper", 5)):
        learner = learner_of(preset, learning_rate=0.001)
        expected = take(learner, delayed(*plane(count, classes=3), 2)).probabilities
        np.testing.assert_allclose(found[preset], expected, atol=1e-3)
