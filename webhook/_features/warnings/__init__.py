"""Warnings for whoever changes a Node or a Service."""
