"""What bodl works out from times, entities and text."""
