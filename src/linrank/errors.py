"""The errors that linrank raises on purpose. Each message is one line and ends in a remedy."""

from importlib import import_module
from types import ModuleType


class LinrankError(Exception):
    """Something that the user can put right."""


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
