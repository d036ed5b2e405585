"""MNIST is found, checked and fetched. Miniature files and a folder as the mirror stand in for the real ones."""

import gzip
import hashlib
import struct
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import platformdirs
import pytest

from xpnn import datasets

FILES = {
    "train-images-idx3-ubyte": struct.pack(">4I8B", 0x803, 2, 2, 2, 0, 51, 102, 255, 255, 204, 0, 0),
    "train-labels-idx1-ubyte": struct.pack(">2I2B", 0x801, 2, 7, 3),
    "t10k-images-idx3-ubyte": struct.pack(">4I4B", 0x803, 1, 2, 2, 153, 0, 0, 255),
    "t10k-labels-idx1-ubyte": struct.pack(">2IB", 0x801, 1, 9),
}
FIRST = "train-images-idx3-ubyte.gz"
DAMAGE = {
    "truncated": lambda stored: stored[:-12],
    "flipped bit": lambda stored: stored[:12] + bytes([stored[12] ^ 4]) + stored[13:],
    "bad trailer": lambda stored: stored[:-8] + bytes(8),
    "empty": lambda stored: b"",
    "error page": lambda stored: b"<html>Sign in</html>",
    "another file": lambda stored: gzip.compress(FILES["t10k-images-idx3-ubyte"]),
}


@pytest.fixture
def places(tmp_path, monkeypatch):
    """Three folders that do not exist yet: where XPNN_DATA, the user's cache and the mirror have MNIST."""
    monkeypatch.setenv("XPNN_DATA", str(tmp_path / "data"))
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *args, **kwargs: tmp_path / "cache")
    monkeypatch.setattr(datasets, "MNIST_URL", f"{(tmp_path / 'mirror').as_uri()}/")
    monkeypatch.setattr(datasets, "MNIST_SHA256", {name: hashlib.sha256(c).hexdigest() for name, c in FILES.items()})
    return SimpleNamespace(data=tmp_path / "data/mnist", cache=tmp_path / "cache/mnist", mirror=tmp_path / "mirror")


def fill(folder, spell="{}.gz".format, pack=gzip.compress):
    folder.mkdir(parents=True, exist_ok=True)
    for name, contents in FILES.items():
        (folder / spell(name)).write_bytes(pack(contents))


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def assert_loads():
    (X, y), (X_test, y_test) = datasets.mnist()
    np.testing.assert_array_equal(X, np.float32([[0, 0.2, 0.4, 1], [1, 0.8, 0, 0]]), strict=True)
    np.testing.assert_array_equal(y, np.int64([7, 3]), strict=True)
    np.testing.assert_array_equal(X_test, np.float32([[0.6, 0, 0, 1]]), strict=True)
    np.testing.assert_array_equal(y_test, np.int64([9]), strict=True)
    assert all(array.flags.writeable and array.flags.c_contiguous for array in (X, y, X_test, y_test))


def test_the_real_files_hold_the_known_digits(mnist):
    (X, y), (X_test, y_test) = mnist
    assert (X.shape, y.shape, X_test.shape, y_test.shape) == ((60_000, 784), (60_000,), (10_000, 784), (10_000,))
    assert (X.min(), X.max()) == (0, 1)
    assert X.mean(dtype=np.float64) == pytest.approx(0.1307, abs=1e-4)
    assert y[:5].tolist() == [5, 0, 4, 1, 9]
    assert y_test[:5].tolist() == [7, 2, 1, 0, 4]


@pytest.mark.parametrize(
    ("spell", "pack"),
    [
        pytest.param("{}.gz".format, gzip.compress, id="gzipped"),
        pytest.param(str, bytes, id="unzipped"),
        pytest.param(lambda name: name.replace("-idx", ".idx"), bytes, id="unzipped with a dot"),
        pytest.param("{}.gz".format, bytes, id="unzipped by a browser"),
    ],
)
def test_files_load_however_they_were_kept(places, spell, pack):
    fill(places.data, spell, pack)
    assert_loads()


def test_a_folder_with_a_files_name_is_passed_over(places):
    fill(places.data)
    (places.data / "train-images-idx3-ubyte").mkdir()
    assert_loads()


def test_the_cache_serves_what_xpnn_data_lacks(places):
    fill(places.cache)
    assert_loads()
    assert not places.data.exists()


def test_missing_files_are_downloaded_once_into_xpnn_data(places):
    fill(places.mirror)
    assert_loads()
    assert names_in(places.data) == names_in(places.mirror)
    fill(places.mirror, pack=DAMAGE["empty"])
    assert_loads()


def test_downloads_go_to_the_cache_without_xpnn_data(places, monkeypatch):
    monkeypatch.delenv("XPNN_DATA")
    fill(places.mirror)
    assert_loads()
    assert names_in(places.cache) == names_in(places.mirror)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_named_and_left_alone(places, damage):
    fill(places.mirror)
    fill(places.data)
    damaged = DAMAGE[damage]((places.data / FIRST).read_bytes())
    (places.data / FIRST).write_bytes(damaged)
    with pytest.raises(OSError, match=f"{FIRST} is damaged.*Delete it"):
        datasets.mnist()
    assert (places.data / FIRST).read_bytes() == damaged


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_download_is_refused_and_not_kept(places, damage):
    fill(places.mirror, pack=lambda contents: DAMAGE[damage](gzip.compress(contents)))
    with pytest.raises(OSError, match=f"Could not download .*{FIRST}.*wrong SHA-256"):
        datasets.mnist()
    assert names_in(places.data) == []


def test_an_unreachable_mirror_says_how_to_supply_the_files(places):
    with pytest.raises(OSError, match=f"Could not download .*{FIRST}.*set XPNN_DATA"):
        datasets.mnist()


def test_ctrl_c_while_saving_leaves_no_partial_file(places, monkeypatch):
    def write_half(path, data):
        with path.open("wb") as file:
            file.write(data[: len(data) // 2])
        raise KeyboardInterrupt

    fill(places.mirror)
    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(KeyboardInterrupt):
        datasets.mnist()
    assert names_in(places.data) == []
