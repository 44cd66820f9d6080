"""Events that wait for their labels."""
