"""The indexed state of a cluster, filled by watches or from files, and what a change would do.

No I/O and no clock.
"""
