"""The records that bodl reads and writes, and their codecs."""
