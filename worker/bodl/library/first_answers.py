"""What a waiting id keeps, so that its record gets the same answer when it is predicted again."""

import numpy as np
import xxhash

from bodl.learner.steps import NONE, Results
from bodl.library.records import ReadValues

_FINGERPRINT_BYTES = 8


def fingerprint_of(rows: ReadValues) -> bytes:
    """Of one record, whatever the order of its keys. Model files hold it."""
    digest, kinds = xxhash.xxh3_64(), rows.kinds
    for part in (rows.features, *((kinds.entity_ids, kinds.texts) if kinds else ())):
        order = part.keys.argsort()
        digest.update(part.keys[order].tobytes() + part.values[order].tobytes())
    if kinds:
        digest.update(kinds.times_ms.tobytes())
    return digest.digest()


def packed_answer(fingerprint: bytes, results: Results) -> bytes:
    return fingerprint + results.predicted.tobytes() + results.probabilities.tobytes()


def unpacked_answer(answer: bytes, classes: int) -> Results:
    """Classes that have come since have the probability 0."""
    results = Results.blank(np.full(1, NONE, np.int32), classes)
    numbers = np.frombuffer(answer, np.float32, offset=_FINGERPRINT_BYTES)
    results.predicted[:], shares = numbers[:1].view(np.int32), numbers[1:]
    results.known_classes[0], results.probabilities[0, : len(shares)] = len(shares), shares
    return results
