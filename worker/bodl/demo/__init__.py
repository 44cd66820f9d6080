"""A broker, a worker, a replay and an alert subscriber in one process, to be watched."""
