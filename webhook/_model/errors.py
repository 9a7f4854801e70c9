"""The errors that reach a person."""


class NodewardError(Exception):
    """A failure whose message is one line that says what went wrong. Shown with no traceback."""


class InputError(NodewardError):
    """Bad input, or no telling. A command exits with 2, since 1 would mean a breach."""
