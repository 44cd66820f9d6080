"""The `bodl` command, also as `python -m bodl`."""

import gc
import os

from bodl.cli.importing import import_without, without_collections

# Commands go on importing as they start. Collecting at the usual pace is an eighth of that time.
_YOUNG_OBJECTS = 50_000


def main() -> None:
    gc.set_threshold(_YOUNG_OBJECTS)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's would only spin, on every core.
    with without_collections():
        import_without("structlog", "rich")  # It would load a highlighter for tracebacks.
        from bodl.cli import main as command

    try:
        command.main()
    finally:
        gc.freeze()  # Or Python would search all that was imported for garbage as it exits.


if __name__ == "__main__":
    main()
