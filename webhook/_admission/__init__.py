"""A review in, a response out. Nothing here sees HTTP.

An admitted change may never be stored and a webhook may be skipped, so controllers act on what
the watches show, and never on what was decided here.
"""
