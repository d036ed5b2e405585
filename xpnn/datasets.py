"""Public data sets, read from disk or downloaded once."""

import gzip
import hashlib
import io
import os
import tempfile
import zlib
from pathlib import Path
from typing import TypeAlias

import numpy as np
import platformdirs
from numpy.typing import NDArray

__all__ = ["mnist"]

Split: TypeAlias = tuple[NDArray[np.float32], NDArray[np.int64]]

MNIST_URL = "https://ossci-datasets.s3.amazonaws.com/mnist/"
# Of the unzipped contents, so that one checksum serves a file however it was kept.
MNIST_SHA256 = {
    "train-images-idx3-ubyte": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "train-labels-idx1-ubyte": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
}

_MAX_BYTES = 48_000_000  # Just past the largest file, so that a wrong one cannot fill the memory.
_TIMEOUT_SECONDS = 30  # Of silence: a slow link passes, a dead one does not hang.


def mnist() -> tuple[Split, Split]:
    """Load MNIST's handwritten digits: 60,000 for training and 10,000 for testing.

    The four IDX files, gzipped or not, are looked for in `$XPNN_DATA/mnist` and then in the user's cache folder.
    Missing ones are downloaded (11 MB in all) into the first of those folders. Every file is checked against its
    SHA-256. The data set is by LeCun, Cortes and Burges, under CC BY-SA 3.0.

    Returns
    -------
    train : tuple of numpy.ndarray
        `(X, y)`. An image is a float32 row of 784 pixels in [0, 1], and a label is an int64 from 0 to 9.
    test : tuple of numpy.ndarray
        `(X_test, y_test)`, in the same form.

    Raises
    ------
    OSError
        If a file cannot be downloaded, or is damaged.

    Examples
    --------
    >>> (X, y), (X_test, y_test) = xpnn.datasets.mnist()
    >>> X.shape, X_test.shape
    ((60000, 784), (10000, 784))
    >>> y[:5].tolist()
    [5, 0, 4, 1, 9]
    """
    return _split("train"), _split("t10k")


def _split(prefix: str) -> Split:
    images, labels = _load(f"{prefix}-images-idx3-ubyte"), _load(f"{prefix}-labels-idx1-ubyte")
    return np.divide(images.reshape(len(images), -1), 255, dtype=np.float32), labels.astype(np.int64)


def _load(name: str) -> NDArray[np.uint8]:
    roots = (os.environ.get("XPNN_DATA"), platformdirs.user_cache_path("xpnn", appauthor=False))
    folders = [Path(root, "mnist").expanduser() for root in roots if root]
    # Some unzippers restore the name that the archive records, which has a dot before "idx".
    spellings = (name, name.replace("-idx", ".idx"), f"{name}.gz")
    candidates = (folder / spelling for folder in folders for spelling in spellings)
    path = next(filter(Path.is_file, candidates), None) or _download(name, folders[0])
    with path.open("rb") as file:
        contents = _verified(name, file.read(_MAX_BYTES))
    if contents is None:
        raise OSError(f"{path} is damaged, or is not MNIST's file: its SHA-256 is wrong. Delete it to download anew.")
    return _parse_idx(contents)


def _download(name: str, folder: Path) -> Path:
    import http.client  # These two would be a fifth of the time that importing xpnn takes.
    import urllib.request

    url, path = f"{MNIST_URL}{name}.gz", folder / f"{name}.gz"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # The file gets its name only once it is whole, so an interrupted download leaves nothing behind.
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
                stored = response.read(_MAX_BYTES)
            if _verified(name, stored) is None:
                raise OSError("what arrived has the wrong SHA-256")
            partial = Path(scratch, path.name)
            partial.write_bytes(stored)
            partial.replace(path)
    except (OSError, http.client.HTTPException) as error:
        raise OSError(
            f"Could not download {url} to {folder}: {error}. Try again, or put MNIST's four files in a folder named "
            "mnist and set XPNN_DATA to the folder that holds it."
        ) from error
    return path


def _verified(name: str, stored: bytes) -> bytes | None:
    """The unzipped contents, or None if they are not the file's. A browser may unzip a file and keep its ".gz"."""
    try:
        contents = (
            gzip.GzipFile(fileobj=io.BytesIO(stored)).read(_MAX_BYTES) if stored.startswith(b"\x1f\x8b") else stored
        )
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return None
    return contents if hashlib.sha256(contents).hexdigest() == MNIST_SHA256[name] else None


def _parse_idx(contents: bytes) -> NDArray[np.uint8]:
    """IDX is three bytes of type, one of rank, a big-endian size for each axis, and then the values."""
    rank = contents[3]
    shape = np.frombuffer(contents, ">u4", count=rank, offset=4)
    return np.frombuffer(contents, np.uint8, offset=4 + 4 * rank).reshape(shape)
