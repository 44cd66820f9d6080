"""What the outside world sees of a worker: metrics, health checks and alerts."""
