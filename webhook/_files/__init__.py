"""Reads Kubernetes objects from YAML or JSON files, however they were saved."""
