"""Labels that say nothing: the timeout label as a column's default, and the unknown label."""

import numpy as np

from bodl.core.settings import JoinSettings, StreamSettings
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


def without_unknown_outcomes(inputs: Inputs, stream: StreamSettings) -> Inputs:
    """Such a label is dropped or, where silence would be a label, is one with the weight 0."""
    unknown, silent = stream.join.unknown_label, stream.join.timeout_label
    if unknown is None:
        return inputs
    labels = [silent if it == unknown else it for it in inputs.labels]
    if silent is None:
        return inputs._replace(labels=labels)
    weights = np.full(len(labels), np.nan) if inputs.weights is None else inputs.weights.copy()
    if stream.join.corrections and not stream.fields.weight_field:
        weights[[it is not None for it in labels]] = 1  # Or a correction would inherit the 0.
    weights[[it == unknown for it in inputs.labels]] = 0
    return inputs._replace(labels=labels, weights=weights)
