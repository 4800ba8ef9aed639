"""Lengths of time as people write them: 90s, 10m, 1.5h, 2d."""

import re
from datetime import timedelta
from typing import Any

from linrank.errors import InputError

_UNITS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_DURATION = re.compile(r"(\d{1,12}(?:\.\d+)?) ?(d|h|m|min|s|)")


def duration_text(seconds: float) -> str:
    unit = next((unit for unit, size in _UNITS.items() if seconds >= size), "s")
    return f"{float(f'{seconds / _UNITS[unit]:.2g}'):g}{unit}"


def seconds_in(name: str, duration: Any) -> float:
    """From text, a ``timedelta`` or a number of seconds."""
    given = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not (parts := _DURATION.fullmatch(str(given).strip().lower())):
        raise InputError(f"{name} is {duration!r:.40}; write it as 30s, 10m, 6h or 1d")
    return float(parts[1]) * _UNITS[parts[2][:1] or "s"]
