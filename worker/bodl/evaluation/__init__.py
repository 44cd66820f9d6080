"""Test-then-train scoring without Kafka, and its report."""
