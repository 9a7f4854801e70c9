"""The hash of a node set. Format v1 is stored in clusters: it must never change."""

import hashlib
from collections.abc import Iterable

from webhook._model.objects import Node


def hash_line(node: Node) -> str:
    return f"{node.name} {','.join(sorted(set(node.addresses)))}\n"


def hash_lines(lines: Iterable[str]) -> str:
    # A space sorts before every character of a node name, so this is the order of the names.
    text = "".join(sorted(lines))
    return "v1:" + hashlib.sha256(text.encode()).hexdigest()[:16]
