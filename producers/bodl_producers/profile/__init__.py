"""What a sample of records says about each field. `inspect`, `run` and `evaluate` all ask here."""
