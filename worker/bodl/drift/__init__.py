"""Notices when the errors, the features or the classes change, and says what moved."""

from bodl.drift.alert import Alert, ClassChange, FeatureChange
from bodl.drift.monitor import Monitor
from bodl.drift.warm_up import warm_up

__all__ = ["Alert", "ClassChange", "FeatureChange", "Monitor", "warm_up"]
