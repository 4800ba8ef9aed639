"""The errors that linrank raises on purpose. Each message is one line and ends in a remedy.

Messages are written with options as the command line spells them, and respelled for other callers.
"""

import math
import re
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from numbers import Integral, Real
from types import ModuleType
from typing import Any

_OPTION = re.compile(r"(?<=\s)--([a-z][a-z0-9-]*)(?: (binary|multiclass|regression|fm|auto)\b)?")
_SWITCHES = "force", "positives_only"
_keywords: ContextVar[Mapping[str, str]] = ContextVar("keywords", default={})  # noqa: B039
_on_command_line = threading.Event()  # For the whole process, since its threads raise errors too.


@contextmanager
def command_line() -> Iterator[None]:
    """Within this block, messages name options as ``--flags``."""
    _on_command_line.set()
    try:
        yield
    finally:
        _on_command_line.clear()


@contextmanager
def keywords(names: Mapping[str, str]) -> Iterator[None]:
    """Within this block, messages call some options by an interface's own names for them."""
    token = _keywords.set(names)
    try:
        yield
    finally:
        _keywords.reset(token)


def option_name(name: str) -> str:
    """An option, given by its name in the configuration, as the caller spells it."""
    if _on_command_line.is_set() and name.isidentifier():
        return "--threads" if name == "n_jobs" else f"--{name.replace('_', '-')}"
    return _keywords.get().get(name, name)


def for_caller(message: str) -> str:
    def keyword(option: re.Match[str]) -> str:
        name = option_name(option[1].replace("-", "_"))
        value = option[2] or name in _SWITCHES
        return f"`{name}={value!r}`" if value else f"`{name}`"

    return message if _on_command_line.is_set() else _OPTION.sub(keyword, message)


class LinrankError(Exception):
    """Something that the user can put right."""

    def __init__(self, message: str = "") -> None:
        super().__init__(for_caller(message))


class InputError(LinrankError, ValueError):
    """Data, an option or a request that cannot be used as given."""


class ModelFileError(LinrankError, ValueError):
    """A file that is not a whole linrank model."""


class MissingExtraError(LinrankError, ImportError):
    """An optional dependency is not installed."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{error.name} is not installed; install linrank with its '{extra}' extra, "
            f"as in: pip install '.[{extra}]'"
        ) from error


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not any(value == choice for choice in choices):
        listed = ", ".join(str(choice) for choice in choices if choice is not None)
        raise InputError(f"{option_name(name)} is {value!r}; choose one of {listed}")


def check_range(
    name: str, value: Any, lowest: float, highest: float = math.inf, whole: bool = False
) -> None:
    """Refuse anything but None or a number within the bounds."""
    if value is None:
        return
    if not (isinstance(value, Integral if whole else Real) and lowest <= float(value) <= highest):
        bounds = (
            f"of {lowest:g} or more" if highest == math.inf else f"from {lowest:g} to {highest:g}"
        )
        raise InputError(
            f"{option_name(name)} is {value!r}; give a {'whole ' * whole}number {bounds}"
        )
