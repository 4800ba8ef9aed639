"""Refusing a model that cannot fit in memory, before any of it is allocated."""

from linrank.errors import InputError
from linrank.limits import memory_limit


def check_fits(description: str, n_bytes: float, room: float | None = None) -> None:
    """``room`` is the memory at hand; by default, all that this process may use."""
    room = memory_limit() if room is None else room
    if n_bytes > room:
        raise InputError(
            f"{description} needs {n_bytes / 1e9:,.1f} GB, and memory holds {room / 1e9:,.1f}; "
            "lower --rank, raise --min-count, ignore some columns, or use FM or LR"
        )
