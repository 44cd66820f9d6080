"""The stages of a task. A record passes each once, in the order that `task.py` gives."""
