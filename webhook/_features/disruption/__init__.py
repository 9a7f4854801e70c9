"""Keeping node changes from breaking a Service: the budget of `--enforce`."""
