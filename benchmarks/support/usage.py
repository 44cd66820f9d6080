"""What a whole process costs."""

import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple

# A process inherits the peak memory of the one that starts it, so a small one must do that.
_STARTER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


class Usage(NamedTuple):
    cpu_s: float  # Of all its threads.
    peak_bytes: float


def usage(command: Sequence[str]) -> Usage:
    starter = [sys.executable, "-c", _STARTER, *command]
    done = subprocess.run(starter, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return Usage(*map(float, done.stdout.split()))


def bodl_usage(*arguments: str) -> Usage:
    return usage([sys.executable, "-m", "bodl", *arguments])
