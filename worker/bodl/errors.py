"""Errors that a person can act on."""


class BodlError(Exception):
    """A mistake or situation whose message names the cause and the remedy. Shown as it is."""


class SettingsError(BodlError, ValueError):
    """A setting has a value that cannot be used."""


class SnapshotError(BodlError):
    """Stored state is unreadable."""


class NewerFormatError(SnapshotError):
    """Stored state was written by a newer release."""
