"""The `bodl` command, also as `python -m bodl`."""

import gc

from bodl.cli.importing import without_collections

# Commands go on importing as they start. Collecting at the usual pace is an eighth of that time.
_YOUNG_OBJECTS = 50_000


def main() -> None:
    gc.set_threshold(_YOUNG_OBJECTS)
    with without_collections():
        from bodl.cli import main as command

    try:
        command.main()
    finally:
        gc.freeze()  # Or Python would search all that was imported for garbage as it exits.


if __name__ == "__main__":
    main()
