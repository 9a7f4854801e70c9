"""Talking to the API server: the client, list-and-watch and the Lease.

The `kubernetes` package supplies credentials and carries requests, behind `adapter`. Its informer,
watch and elector are not used: the informer has no back-off or paging, the watch neither relists
on 410 nor notices a silent connection, and the elector can have two leaders in a partition.
"""
