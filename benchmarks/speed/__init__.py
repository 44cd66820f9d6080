"""What bodl costs in time and memory."""
