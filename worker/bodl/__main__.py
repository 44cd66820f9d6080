"""`python -m bodl` is the `bodl` command."""

from bodl.cli.main import main

main()
