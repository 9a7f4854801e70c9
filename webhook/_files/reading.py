"""Finding the files, and getting from their bytes to UTF-8."""

import codecs
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from webhook._files.document import BrokenFileError, Document
from webhook._files.json import looks_like_json, read_json
from webhook._files.objects import objects
from webhook._files.yaml import read_yaml
from webhook._model.errors import NodewardError
from webhook._model.objects import Object
from webhook._rules.text import one_line

# kubectl's indented JSON for 5,000 nodes, 10,000 Services and their slices is under half of this.
MAX_FILE_BYTES = 512 * 1024 * 1024
STDIN = "-"
_SUFFIXES = (".json", ".yaml", ".yml")
_CONTENT = re.compile(rb"^[ \t]*[^-#\s\[\]]", re.MULTILINE)  # not a comment or a separator
_ARCHIVES = (b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd")
_LOGS_START = b"==== START logs for container "
# The end is not always at the start of a line: a log need not finish its last one.
_LOGS = re.compile(rb"(?ms)^%b.*?(?:(==== END logs for container [^\n]*)|\Z)" % _LOGS_START)

# Called with a file's name, the bytes read so far, and its size.
Progress = Callable[[str, int, int], None]
# Called with a sentence about something that was skipped.
Warn = Callable[[str], None]


def read_objects(
    sources: Iterable[str], namespace: str, progress: Progress, warn: Warn = lambda _: None
) -> Iterator[Object]:
    for source in sources:
        if source != STDIN and os.path.isdir(source):  # noqa: PTH112 (Path's can raise)
            found = list(_walk(Path(source)))
            if not found:
                raise NodewardError(f"{source}: the folder has no .json, .yaml or .yml files")
            for path in found:
                yield from _read(str(path), namespace, progress, named=False)
        else:
            yield from _read(source, namespace, progress, named=True)


def _walk(folder: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise NodewardError(f"{error.filename}: {error.strerror}")

    for root, folders, files in os.walk(folder, onerror=fail):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            if name.lower().endswith(_SUFFIXES) and not name.startswith("."):
                yield Path(root, name)


def _read(source: str, namespace: str, progress: Progress, *, named: bool) -> Iterator[Object]:
    name = "standard input" if source == STDIN else one_line(source)
    try:
        data = _without_logs(_utf8(_load(source)))
        documents: list[Document] = (
            read_json(data)
            if looks_like_json(data)
            else list(read_yaml(data, lambda done: progress(name, done, len(data))))
        )
        # A folder may hold anything, but a file given by name was meant to hold something.
        recognised = any(each.kind or each.items is not None for each in documents)
        if named and not recognised and _CONTENT.search(data):
            raise BrokenFileError(1, "it holds no Kubernetes objects; save it with -o yaml or json")
        yield from objects(documents, namespace)
    except OSError as error:
        raise NodewardError(f"{name}: {error.strerror}") from None
    except BrokenFileError as error:
        where = f"{name}:{error.line}" if error.line else name
        raise NodewardError(f"{where}: {str(error).strip()}") from None


def _load(source: str) -> bytes:
    too_large = BrokenFileError(None, "it is larger than 512 MiB; split it, and repeat -f")
    if source == STDIN:
        data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
    else:
        with Path(source).open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise too_large
            data = file.read(MAX_FILE_BYTES + 1)  # a pipe has no size
    if len(data) > MAX_FILE_BYTES:
        raise too_large
    if data.startswith(_ARCHIVES):
        raise BrokenFileError(None, "it is compressed; unpack it first")
    return data


def _utf8(data: bytes) -> bytes:
    """PowerShell writes UTF-16, or a code page; in those, only comments and notes are not ASCII."""
    encoding = json.detect_encoding(data)
    if encoding == "utf-8" and data.isascii():
        return data
    # A byte order mark can also be in the middle, where two files were joined.
    return data.decode(encoding, errors="replace").encode().replace(codecs.BOM_UTF8, b"")


def _without_logs(data: bytes) -> bytes:
    """`kubectl cluster-info dump` prints Pods' logs between its lists. Line numbers are kept."""

    def blank(logs: re.Match[bytes]) -> bytes:
        if not logs[1]:
            line = data.count(b"\n", 0, logs.start()) + 1
            raise BrokenFileError(line, "these logs have no end; is the file cut off?")
        return b"\n" * logs[0].count(b"\n")

    return _LOGS.sub(blank, data) if _LOGS_START in data else data
