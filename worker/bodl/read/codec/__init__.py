"""Messages to values."""
