"""Arrays and a JSON document, to and from a safetensors file that is either whole or refused."""

import contextlib
import glob
import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Iterator, Mapping, ValuesView
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import safetensors
import safetensors.numpy

from xpnn.serialization.classes import UnknownClassError

FilePath: TypeAlias = str | os.PathLike[str]

FORMAT_VERSION = 3
# These kinds are written in that version, so that earlier releases open them too.
UNCHANGED_SINCE = {"network": 1, "checkpoint": 2}
DEEPEST_JSON = 200  # room for layers nested 60 deep, and little enough for code that walks them by recursion
# safetensors limits its header to 100 MB, and escapes make a document up to twice as long there.
LONGEST_IN_HEADER = 32_000_000
DOCUMENT_TENSOR = "__document__"  # holds a longer one, since version 3
PROCESS_START = time.time()


class FileFormatError(ValueError):
    """A file is truncated, damaged, of another kind, or from a newer xpnn. This is a `ValueError`.

    Notes
    -----
    The message says which:

    - "is truncated", if the file was cut short.
    - "is damaged", if a weight or a setting has changed, so that the checksum does not match.
    - "is not an xpnn file", if it is not in the safetensors format or another library wrote it.
    - "is from a newer xpnn", if it has a later version of the format.
    - "holds a checkpoint, not a network", if `load` is given a checkpoint.
    - "does not describe a valid network", if its layers, weights and scaling do not fit together, or if its JSON is
      broken or nested over 200 deep, which is some 60 levels of layers.

    The checksum finds accidents. It is not a signature, since whoever can change the file can compute it again.

    Examples
    --------
    >>> from pathlib import Path
    >>> xpnn.MLP([3, 8, 2]).save("net.safetensors")
    >>> size = Path("cut.safetensors").write_bytes(Path("net.safetensors").read_bytes()[:4])
    >>> try:
    ...     xpnn.load("cut.safetensors")
    ... except xpnn.FileFormatError as error:
    ...     print(error)
    cut.safetensors is truncated: it has only 4 bytes. Copy or save it again.
    """


def write(path: FilePath, kind: str, arrays: Mapping[str, np.ndarray], document: Any) -> None:
    """Store NumPy arrays and any JSON value. `kind`, such as "network", is what `read` will ask for."""
    if _is_too_deep(document):
        raise ValueError(f"Cannot write {path}: its settings are nested over {DEEPEST_JSON} deep. Flatten the layers.")
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}  # safetensors ignores strides
    version, text = UNCHANGED_SINCE.get(kind, FORMAT_VERSION), json.dumps(document)
    if len(text) > LONGEST_IN_HEADER:
        arrays[DOCUMENT_TENSOR] = np.frombuffer(text.encode(), np.uint8)
        version, text = FORMAT_VERSION, ""
    metadata = {"format": "xpnn", "version": str(version), "kind": kind, "document": text}
    replace_file(path, safetensors.numpy.save(arrays, metadata | {"sha256": _checksum(arrays, metadata)}))


def read(path: FilePath, kind: str, *other_kinds: str) -> tuple[dict[str, np.ndarray], Any]:
    """The arrays, in no particular order, and the document. It never takes more memory than the file's size."""
    path = Path(path).expanduser()
    with path.open("rb") as stream:
        start = stream.read(9)  # the length of the header, and its first character
    if len(start) < 9:
        raise FileFormatError(f"{path} is truncated: it has only {len(start)} bytes. Copy or save it again.")
    if not start.endswith(b"{"):
        raise FileFormatError(f"{path} is not an xpnn file, or its start is damaged: it is not in safetensors format.")
    try:
        with safetensors.safe_open(path, framework="np") as file:
            metadata, names = file.metadata() or {}, file.keys()
            _check_origin(path, metadata)
            arrays = {name: file.get_tensor(name) for name in names}
    except FileFormatError:
        raise
    except (safetensors.SafetensorError, TypeError, AttributeError, ValueError) as error:  # or NumPy refuses a tensor
        raise FileFormatError(f"{path} is truncated or damaged ({error}). Copy or save it again.") from error
    if metadata.get("sha256") != _checksum(arrays, metadata):
        raise FileFormatError(f"{path} is damaged: its contents do not match its checksum. Copy or save it again.")
    if metadata["kind"] not in (kind, *other_kinds):
        article = "an" if metadata["kind"] == "estimator" else "a"
        raise FileFormatError(f"{path} holds {article} {metadata['kind']}, not a {kind}.")
    with interpreting(path, kind):
        document = json.loads(metadata["document"] or arrays.pop(DOCUMENT_TENSOR).tobytes())
        if _is_too_deep(document):
            raise ValueError(f"Its settings are nested over {DEEPEST_JSON} deep.")
    return arrays, document


@contextlib.contextmanager
def interpreting(path: FilePath, kind: str) -> Iterator[None]:
    """A block that makes sense of what `read` gave. Errors in it blame the file, whose checksum proves little."""
    try:
        yield
    except (FileFormatError, UnknownClassError):  # these say more
        raise
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = f"It lacks {error}." if isinstance(error, KeyError) else error
        raise FileFormatError(f"{path} does not describe a valid {kind}. {cause}") from error


def _is_too_deep(document: Any) -> bool:
    level = [document]
    for _ in range(DEEPEST_JSON):
        containers = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in containers if isinstance(items, list | tuple | ValuesView) for item in items]
    return bool(level)


def _check_origin(path: Path, metadata: Mapping[str, str]) -> None:
    if metadata.get("format") != "xpnn":
        raise FileFormatError(
            f"{path} is not an xpnn file, or its header is damaged. To use another library's weights, read them with "
            "safetensors.numpy.load_file and pass them to net.set_weights."
        )
    version = metadata.get("version", "")
    if not version.isdecimal() or not {"kind", "document"} <= metadata.keys():
        raise FileFormatError(f"{path} is damaged: its header is incomplete. Copy or save it again.")
    if int(version) > FORMAT_VERSION:
        raise FileFormatError(
            f"{path} is from a newer xpnn: its format has version {version}, and this one reads up to "
            f"{FORMAT_VERSION}. Upgrade xpnn."
        )


def _checksum(arrays: Mapping[str, np.ndarray], metadata: Mapping[str, str]) -> str:
    names = sorted(arrays)
    described = [[name, arrays[name].dtype.name, arrays[name].shape] for name in names]
    header = [metadata["version"], metadata["kind"], metadata["document"], described]
    digest = hashlib.sha256(json.dumps(header).encode())
    for name in names:
        digest.update(arrays[name].reshape(-1).view(np.uint8).data)  # a dtype such as bfloat16 has no buffer
    return digest.hexdigest()


def replace_file(path: FilePath, contents: bytes) -> None:
    """Write a file so that after any crash or error it is the old one or the new one, and on return is on the disk."""
    target = Path(path).expanduser().resolve()  # a link stays, and what it points to is replaced
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist. Make it first.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is a folder or a device. Give the name of a file.")
    if target.exists() and not os.access(target, os.W_OK):  # renaming asks the folder alone
        raise PermissionError(f"Cannot write {path}: it is read-only. Make it writable, or name another file.")
    prefix = f".{target.name[:48]}.xpnn-"  # short enough for any file system
    _remove_leftovers(target.parent, prefix)
    partial = target.with_name(prefix + uuid.uuid4().hex)
    try:
        with partial.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, partial)
            stream.write(contents)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    # The new name is on the disk once its folder is. Windows and some network file systems do not sync folders.
    with contextlib.suppress(OSError):
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _remove_leftovers(folder: Path, prefix: str) -> None:
    """Remove what killed writers left. A file untouched since this process began has no writer any more."""
    for leftover in folder.glob(glob.escape(prefix) + "[0-9a-f]" * 32):
        with contextlib.suppress(OSError):
            if leftover.stat().st_mtime < PROCESS_START:
                leftover.unlink()
