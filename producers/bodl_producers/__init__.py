"""Sources of records: files, benchmark datasets and drift generators."""
