"""Names as flags give them, where a trailing `*` makes a prefix."""

from collections.abc import Iterable


def matches_any(name: str, patterns: Iterable[str]) -> bool:
    return any(name.startswith(p[:-1]) if p.endswith("*") else name == p for p in patterns)
