"""A signal that a worker process sends itself at a step of a commit, or in a fit of the trees."""

from multiprocessing.sharedctypes import RawArray

COMMIT_STEPS = (
    "begun",
    "amid-outputs",
    "first-chunk-sent",
    "progress-sent",
    "before-offsets",
    "after-offsets",
    "committed",
)
AMID_FIT = "amid-fit"
STEPS = (*COMMIT_STEPS, AMID_FIT)
HANG = -1  # In place of a signal: only the thread stops, until the tripwire is released.
_STEP, _SIGNAL, _PASSES, _TRIPS = range(4)


class Tripwire:
    """Shared between a test and its worker. It trips once each time that it is armed."""

    def __init__(self):
        self._shared = RawArray("i", [-1, 0, 0, 0])

    def arm(self, step, signal, passes=0):
        self._shared[_SIGNAL], self._shared[_PASSES] = signal, passes
        self._shared[_STEP] = STEPS.index(step)

    def disarm(self):
        self._shared[_STEP] = -1

    def release(self):
        self._shared[_SIGNAL] = 0

    @property
    def armed(self):
        return self._shared[_STEP] >= 0

    @property
    def signal(self):
        return self._shared[_SIGNAL]

    @property
    def count(self):
        """How often it has tripped."""
        return self._shared[_TRIPS]

    def trips(self, step):
        if self._shared[_STEP] != step:
            return False
        self._shared[_PASSES] -= 1
        if self._shared[_PASSES] >= 0:
            return False
        self._shared[_TRIPS] += 1
        self.disarm()
        return True
