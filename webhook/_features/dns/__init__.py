"""DNSEndpoints for Services and nodes, which external-dns publishes."""
