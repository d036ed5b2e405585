"""Keeps machine code between processes, in `$XPNN_CACHE` or the user's cache folder.

The cache can only save time. An entry that is missing, damaged or not the user's own is compiled again.
"""

import contextlib
import hashlib
import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

MOST_BYTES = 64 << 20  # some thousands of programs
SUFFIX = ".code"
TRIMS_PER_TURNOVER = 16  # to list the folder takes far longer than to write an entry

_untrimmed_bytes: dict[Path, int] = {}


def remembered(key: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gives, from the disk if an earlier call had the same key."""
    folder = Path(os.environ.get("XPNN_CACHE") or platformdirs.user_cache_dir("xpnn"), "compiled")
    path = folder / (hashlib.sha256(key.encode()).hexdigest() + SUFFIX)
    if (content := _read(path)) is None:
        content = make()
        with contextlib.suppress(OSError):
            _write(path, content)
    return content


def _checksum(path: Path, content: bytes) -> bytes:
    """Damaged code never raises: it crashes or gives wrong answers. The name is included against a mixed-up file."""
    return hashlib.sha256(path.name.encode() + content).digest()


def _is_private(status: os.stat_result) -> bool:
    """Whether nobody else can have put code here. Windows has no such bits, and guards the user's folders itself."""
    return os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


def _read(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            stored = file.read(MOST_BYTES) if _is_private(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    checksum, content = stored[:32], stored[32:]
    if checksum != _checksum(path, content):
        return None
    with contextlib.suppress(OSError):
        path.touch()  # what is in use is evicted last
    return content


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # It gets its name only when it is whole. What a killed process leaves has the same suffix, and is evicted in time.
    descriptor, partial = tempfile.mkstemp(SUFFIX, dir=path.parent)
    with os.fdopen(descriptor, "wb") as file:
        file.write(_checksum(path, content) + content)
    Path(partial).replace(path)

    written = _untrimmed_bytes.get(path.parent, MOST_BYTES) + len(content)
    if written > MOST_BYTES / TRIMS_PER_TURNOVER:
        _trim(path.parent)
        written = 0
    _untrimmed_bytes[path.parent] = written


def _trim(folder: Path) -> None:
    with os.scandir(folder) as listing:
        entries = [(entry.stat(), entry.path) for entry in listing if entry.name.endswith(SUFFIX)]
    size = 0
    for status, name in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        size += status.st_size
        if size > MOST_BYTES:
            Path(name).unlink(missing_ok=True)
