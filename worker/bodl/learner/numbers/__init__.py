"""Learning a label that is a number. Start at `regressor.py`."""
