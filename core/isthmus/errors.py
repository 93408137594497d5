"""The errors that Isthmus raises on purpose."""


class IsthmusError(ValueError):
    """Something that the user can fix. The command line prints the message and no traceback."""


class UnsupportedError(IsthmusError):
    """A backend lacks a capability. The message says why."""
