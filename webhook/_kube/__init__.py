"""Talking to the API server: credentials, the client, list-and-watch and the Lease.

The `kubernetes` package is not used. It ignores a kubeconfig's impersonation, its informer has no
back-off or paging, its watch neither relists on 410 nor notices a silent connection, and its
elector can have two leaders in a partition.
"""
