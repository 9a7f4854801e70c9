"""Durations as Go writes them: `500ms`, `10s`, `1h30m`."""

import re

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|s|m|h)")
_WHOLE = re.compile(f"(?:{_PART.pattern}){{1,4}}")


def parse_duration(text: str) -> float | None:
    """The number of seconds, or None if the text is not a duration."""
    if not _WHOLE.fullmatch(text):
        return None
    return sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(text))
