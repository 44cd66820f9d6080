"""The `bodl` command."""
