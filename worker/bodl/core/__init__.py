"""From inputs to outcomes: the join, derived features and decisions. No I/O and no clock."""
