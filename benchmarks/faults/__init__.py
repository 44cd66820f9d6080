"""What bodl does when workers and brokers fail."""
