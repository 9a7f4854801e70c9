"""One small controller per thing that nodeward writes. They run only in the Lease's holder."""
