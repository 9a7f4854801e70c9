"""Nodes, Services and EndpointSlices from YAML or JSON, however they were saved."""
