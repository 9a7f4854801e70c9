"""A real control plane on loopback, with nodeward and a sample cluster on it."""
