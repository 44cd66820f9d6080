"""Notices when the errors, the features or the classes change, and says what moved."""

from bodl.learner.alerts.alert import Alert, ClassChange, FeatureChange
from bodl.learner.alerts.monitor import Monitor
from bodl.learner.alerts.warm_up import warm_up

__all__ = ["Alert", "ClassChange", "FeatureChange", "Monitor", "warm_up"]
