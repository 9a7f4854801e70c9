"""Names, and slim frozen forms of the Kubernetes objects that nodeward reads. No I/O."""
