"""Reading and changing the fields of frozen dataclasses, as `--set` does."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from isthmus.errors import IsthmusError

Config = TypeVar("Config")

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", NoneType: "none"}


def settings_of(config: Any) -> dict[str, Any]:
    """The fields as JSON values, with lists as tuples, so that saved settings compare equal."""
    name = type(config).__name__
    if not is_dataclass(config):
        raise IsthmusError(f"{name} must be a frozen dataclass, whose fields are its settings")
    given = {field.name: getattr(config, field.name) for field in fields(config) if field.init}
    try:
        return frozen(json.loads(json.dumps(given, allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise IsthmusError(f"the settings of {name} must be JSON values: {error}") from error


def frozen(value: Any) -> Any:
    """A JSON value with its lists turned into tuples."""
    if isinstance(value, dict):
        return {key: frozen(item) for key, item in value.items()}
    return tuple(map(frozen, value)) if isinstance(value, list) else value


def updated(config: Config, changes: Mapping[str, Any]) -> Config:
    """A copy with these fields changed. Each value has its field's type, or is text that spells one."""
    if not changes:
        return config
    hints = get_type_hints(type(config))
    typed = {key: _typed(key, value, hints[key]) for key, value in changes.items()}
    return replace(config, **typed)  # type: ignore[type-var]


def _typed(key: str, given: Any, hint: Any) -> Any:
    options = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    for value in (_parse(given), given) if isinstance(given, str) else (given,):
        for option in options:
            if _fits(value, option):
                return option(value) if option in (int, float) else frozen(value)
    raise IsthmusError(f"{key} must be {' or '.join(map(_describe, options))}, not {given!r}")


def _parse(text: str) -> Any:
    for parse in (int, float, json.loads):
        with suppress(ValueError):
            return parse(text)
    return _WORDS.get(text.lower(), text)


def _fits(value: Any, hint: Any) -> bool:
    kind = get_origin(hint) or hint
    if kind is Literal:
        return value in get_args(hint)
    if kind in (int, float):
        return isinstance(value, Integral if kind is int else Real) and not isinstance(value, bool)
    if kind in (tuple, list):
        kinds = [item for item in get_args(hint) if item is not ...] or [Any]
        return isinstance(value, tuple | list) and all(any(_fits(v, k) for k in kinds) for v in value)
    return isinstance(value, kind) if kind in _KINDS else True


def _describe(hint: Any) -> str:
    if get_origin(hint) is Literal:
        return " or ".join(map(str, get_args(hint)))
    return _KINDS.get(hint, f"a JSON list that fits {hint}")
