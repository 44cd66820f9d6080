"""What side inputs give to the events: rows of tables, context, and labels by entity."""
