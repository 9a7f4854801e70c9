"""A review in, a response out. Nothing here sees HTTP.

Admission advises; the watch writes. An admitted change may never be stored and a webhook may be
skipped, so nothing decided here is relied on later.
"""
