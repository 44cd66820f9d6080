"""Where bodl keeps what it can fetch or build again."""

import os
from pathlib import Path


def cache_dir() -> Path:
    """`BODL_CACHE_DIR`, else the user's cache folder. It may not exist yet."""
    if chosen := os.environ.get("BODL_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "bodl"
