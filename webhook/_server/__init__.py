"""The running process: its listeners, its metrics, and how it starts and stops."""
