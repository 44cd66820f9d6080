"""Outcomes to messages."""
