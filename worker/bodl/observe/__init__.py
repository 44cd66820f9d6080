"""What the outside world sees of a worker: metrics, health checks and alerts."""

from bodl.observe.server import serve

__all__ = ["serve"]
