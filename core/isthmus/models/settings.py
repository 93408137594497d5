"""Checks that models make on their own settings."""

from collections.abc import Collection
from typing import Any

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


def require_rate(model: object, name: str) -> None:
    if not isinstance(value := getattr(model, name), int | float) or not 0 <= value < 1:
        raise IsthmusError(f"{name} must be at least 0 and below 1, not {value!r}")


def require_heads(model: Any) -> None:
    require_at_least(model, 1, "heads")
    if model.width % model.heads:
        raise IsthmusError(f"width ({model.width}) must be a multiple of heads ({model.heads})")
