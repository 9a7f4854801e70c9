"""Putting nodeward into a cluster, checking that it may run there, and taking it out again."""
