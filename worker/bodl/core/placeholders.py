"""Events that carry the timeout label from the start, as a column with a default does."""

import numpy as np

from bodl.core.settings import JoinSettings
from bodl.read.inputs import Inputs


def without_placeholders(inputs: Inputs, settings: JoinSettings) -> Inputs:
    """Such a label says no more than silence does, so a real one must still find its event waiting.

    With corrections it does already, and an event's own label may be one.
    """
    placeholder = settings.timeout_label
    if placeholder is None or settings.corrections or placeholder not in inputs.labels:
        return inputs
    # A record with no value beside its id and label is a label, even if it has null features.
    values = np.diff(inputs.features.starts)
    if kinds := inputs.kinds:
        values = values + np.diff(kinds.texts.starts) + np.count_nonzero(kinds.entity_keys, axis=1)
    records = zip(inputs.labels, inputs.ids, values.tolist(), strict=True)
    labels = [None if it == placeholder and id and count else it for it, id, count in records]
    return inputs._replace(labels=labels)
