"""The `bodl` command, also as `python -m bodl`."""

import gc

# A start makes many objects and frees few. Collecting at the usual pace is an eighth of its time.
_YOUNG_OBJECTS = 50_000


def main() -> None:
    gc.set_threshold(_YOUNG_OBJECTS)
    from bodl.cli import main as command

    try:
        command.main()
    finally:
        gc.freeze()  # Or Python would search all that was imported for garbage as it exits.


if __name__ == "__main__":
    main()
