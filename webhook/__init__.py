"""nodeward: which nodes a Service's traffic enters through, and a warning before that changes.

The interface is the command line, the HTTP routes, the annotations and the metrics. The only
public Python name is `webhook.cli.main`; whatever has a leading underscore is private.
"""
