"""A stored file comes back as it was or is refused, and a failed write leaves the last one whole."""

import errno
import hashlib
import json
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy

from xpnn import FileFormatError
from xpnn.serialization import storage

ARRAYS = {"W": np.arange(12, dtype="float32").reshape(3, 4).T[::2], "step": np.int64([[7]])}
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "état [1].safetensors"
    storage.write(path, "sample", ARRAYS, {"rate": 0.1})
    return path


def assert_whole(path):
    arrays, document = storage.read(path, "sample")
    assert document == {"rate": 0.1}
    np.testing.assert_equal(arrays, ARRAYS)


def test_strided_arrays_come_back_also_through_safetensors_itself(path):
    assert_whole(str(path))
    np.testing.assert_equal(safetensors.numpy.load_file(path), ARRAYS)


def test_a_file_cut_at_any_length_is_called_truncated(path):
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(FileFormatError, match="is truncated"):
            storage.read(path, "sample")


def test_a_flipped_bit_in_any_byte_is_noticed(path):
    whole = path.read_bytes()
    for position in range(len(whole)):
        damaged = bytearray(whole)
        damaged[position] ^= 1 << position % 8
        path.write_bytes(damaged)
        with pytest.raises(FileFormatError, match=r"damaged|newer"):
            storage.read(path, "sample")


def test_foreign_and_newer_files_are_called_so(path, monkeypatch):
    with pytest.raises(FileFormatError, match="holds a sample, not a network"):
        storage.read(path, "network")
    for contents in (b"PK\x03\x04 some archive", safetensors.numpy.save({"weight": np.ones(3)})):
        path.write_bytes(contents)
        with pytest.raises(FileFormatError, match="not an xpnn file"):
            storage.read(path, "sample")
    with monkeypatch.context() as future:
        future.setattr(storage, "FORMAT_VERSION", 99)
        storage.write(path, "sample", ARRAYS, None)
    with pytest.raises(FileFormatError, match="newer xpnn.*99"):
        storage.read(path, "sample")


@pytest.mark.parametrize(
    "document",
    ["", "{", "{'a': 1}", "1" * 5000, "[" * 100_000, "[" * 500 + "]" * 500, '{"a":' * 500 + "1" + "}" * 500],
    ids=lambda document: f"{document[:3]}{len(document)}",
)
def test_deep_or_broken_json_under_a_right_checksum_is_refused(path, document):
    checksum = hashlib.sha256(json.dumps(["1", "sample", document, []]).encode()).hexdigest()
    metadata = {"format": "xpnn", "version": "1", "kind": "sample", "document": document, "sha256": checksum}
    path.write_bytes(safetensors.numpy.save({}, metadata))
    with pytest.raises(FileFormatError, match="does not describe a valid sample"):
        storage.read(path, "sample")


@pytest.mark.parametrize(
    "change",
    [{"shape": [0, 2**63]}, {"shape": [0] * 100}, {"dtype": "BF16"}, {"dtype": "F8_E4M3"}, {"shape": "DEEP"}, {}],
)
def test_a_header_that_numpy_or_python_would_choke_on_is_refused(path, change):
    metadata = {"format": "xpnn", "version": "1" if change else "1" * 5000, "kind": "sample", "document": "1"}
    tensor = {"dtype": "F32", "shape": [0], "data_offsets": [0, 0]} | change
    header = json.dumps({"__metadata__": metadata, "W": tensor}).replace('"DEEP"', "[" * 100_000).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header)
    with pytest.raises(FileFormatError, match="damaged"):
        storage.read(path, "sample")


def test_a_full_disk_leaves_the_previous_file_and_nothing_else(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        storage.write(path, "sample", {}, "new")
    assert_whole(path)
    assert list(path.parent.iterdir()) == [path]


def test_a_killed_write_leaves_the_previous_file_and_the_next_process_tidies_up(path):
    write = (
        "import os, sys; from xpnn.serialization import storage; {}; storage.write(sys.argv[1], 'sample', {{}}, 'new')"
    )
    subprocess.run([sys.executable, "-c", write.format("os.fsync = lambda _: os._exit(9)"), path], check=False)
    assert_whole(path)
    assert len(list(path.parent.iterdir())) == 2
    subprocess.run([sys.executable, "-c", write.format("pass"), path], check=True)
    assert list(path.parent.iterdir()) == [path]


@posix
def test_writers_at_the_same_time_leave_a_whole_file(path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: storage.write(path, "sample", ARRAYS, {"rate": 0.1}), range(16)))
    assert_whole(path)


@posix
def test_permissions_and_links_behave_as_for_any_file(path):
    (ordinary := path.with_name("ordinary")).touch()
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    storage.write(link, "sample", {}, "new")
    assert link.is_symlink()
    assert storage.read(path, "sample") == ({}, "new")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_read_only_file_is_not_replaced(path, monkeypatch):
    path.chmod(0o444)
    if os.access(path, os.W_OK):  # root may write to any file
        monkeypatch.setattr(os, "access", lambda file, mode: bool(file.stat().st_mode & stat.S_IWUSR))
    with pytest.raises(PermissionError, match="read-only"):
        storage.write(path, "sample", {}, "new")
    assert_whole(path)


def test_a_path_that_cannot_be_a_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="does not exist"):
        storage.write(tmp_path / "missing" / "a", "sample", {}, None)
    with pytest.raises(OSError, match="is a folder"):
        storage.write(tmp_path, "sample", {}, None)


def test_a_document_that_is_too_long_for_a_header_is_saved(path):
    document = ['"' * 1000] * 26_000  # escaped twice, as in a header, that is 104 MB
    storage.write(path, "network", ARRAYS, document)
    arrays, found = storage.read(path, "network")
    assert (arrays.keys(), found == document) == (ARRAYS.keys(), True)
    with safetensors.safe_open(path, framework="np") as file:
        assert file.metadata()["version"] == "3"  # so that earlier releases ask for an upgrade
