"""The error that reaches a person."""


class NodewardError(Exception):
    """A failure whose message is one line that says what went wrong. Shown with no traceback."""
