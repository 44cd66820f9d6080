"""Parses a file's cells, once `profile` has said what each column holds."""
