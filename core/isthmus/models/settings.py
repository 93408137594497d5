"""Checks that models make on their own settings."""

from collections.abc import Collection

from isthmus.errors import IsthmusError


def require_at_least(model: object, least: int, *names: str) -> None:
    for name in names:
        value = getattr(model, name)
        if not isinstance(value, int) or value < least:
            raise IsthmusError(f"{name} must be a whole number of at least {least}, not {value!r}")


def require_one_of(model: object, choices: Collection[str], *names: str) -> None:
    for name in names:
        if (value := getattr(model, name)) not in choices:
            raise IsthmusError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
