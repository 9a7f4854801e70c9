"""Talking to the API server: the client, list-and-watch, the Lease and the shipped manifests.

The `kubernetes` package supplies credentials and transport only. Its informer has no back-off or
paging, its watch neither relists on 410 nor notices a silent connection, and its elector can have
two leaders in a partition, so those three live here.
"""
