"""Keeping a table short when many of its rows are alike."""

from collections.abc import Sequence

from webhook.cli._output import Row

_FOLD_ABOVE = 8
_SHOWN_OF_FOLDED = 3


def folded(rows: Sequence[Row], rest: Sequence[object], output: str | None) -> list[Row]:
    """One group of rows. If it is cut short, a last row counts the others, then has `rest`."""
    if len(rows) <= _FOLD_ABOVE or output == "wide":
        return list(rows)
    more = Row([f"... and {len(rows) - _SHOWN_OF_FOLDED} more", *rest], rows[0].colour)
    return [*rows[:_SHOWN_OF_FOLDED], more]
