"""What nodeward does, a module or a folder for each feature. None imports another."""
