"""The disk cache saves time, and nothing that happens to it changes a result."""

import errno
import os
import subprocess
import sys

import numpy as np
import pytest

from xpnn.engines import disk_cache
from xpnn.engines.disk_cache import remembered

posix_only = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX permissions")


@pytest.fixture(autouse=True)
def entries(monkeypatch, tmp_path):
    """Lists the files of a cache that is this test's own."""
    monkeypatch.setenv("XPNN_CACHE", str(tmp_path / "cache"))
    return lambda: sorted(path for path in tmp_path.rglob("*") if path.is_file())


def test_what_was_made_once_is_not_made_again():
    assert remembered("a", lambda: b"first") == b"first"
    assert remembered("a", lambda: b"second") == b"first"
    assert remembered("b", lambda: b"second") == b"second"


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-1], lambda b: b + b"\0", lambda b: b[:-1] + b"?", lambda b: bytes(len(b))],
    ids=["empty", "cut", "longer", "changed", "zeroed"],
)
def test_a_damaged_entry_is_made_again_and_replaced(entries, damage):
    remembered("a", lambda: b"old")
    (entry,) = entries()
    entry.write_bytes(damage(entry.read_bytes()))
    assert remembered("a", lambda: b"new") == b"new"
    assert remembered("a", lambda: b"newer") == b"new"


def test_entries_that_were_swapped_are_not_used(entries):
    for key in "ab":
        remembered(key, key.encode)
    for entry, content in [
        (entry, other.read_bytes()) for entry, other in zip(entries(), entries()[::-1], strict=True)
    ]:
        entry.write_bytes(content)
    assert [remembered(key, lambda: b"new") for key in "ab"] == [b"new", b"new"]


def test_a_folder_that_cannot_be_made_does_no_harm(tmp_path):
    (tmp_path / "cache").write_text("a file is in the way")
    assert remembered("a", lambda: b"code") == b"code"


def test_a_read_only_folder_is_still_read(entries, monkeypatch):
    # Permissions would not stop root, so this refuses what a read-only mount refuses.
    def refuse(path, *arguments, **options):
        raise OSError(errno.EROFS, "Read-only file system", path)

    remembered("a", lambda: b"old")
    before = entries()
    with monkeypatch.context() as mount:
        for writing in ("open", "utime", "mkdir"):
            mount.setattr(os, writing, refuse)
        assert [remembered(key, lambda: b"new") for key in "ab"] == [b"old", b"new"]
    assert entries() == before


@posix_only
def test_entries_are_private_and_code_that_others_could_have_written_is_not_run(entries, monkeypatch):
    remembered("a", lambda: b"first")
    (entry,) = entries()
    assert not (entry.stat().st_mode | entry.parent.stat().st_mode) & 0o077
    entry.chmod(0o666)
    assert remembered("a", lambda: b"second") == b"second"
    monkeypatch.setattr(os, "getuid", lambda: entry.stat().st_uid + 1)
    assert remembered("a", lambda: b"third") == b"third"


def test_the_cache_is_bounded_and_keeps_what_is_in_use(entries, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 3500)
    remembered("in use", lambda: b"x" * 1000)
    for key in range(10):
        for entry in entries():  # a second passes, however coarse the file system's clock is
            os.utime(entry, (0, entry.stat().st_mtime - 2))
        assert remembered("in use", bytes) == b"x" * 1000
        remembered(str(key), lambda: bytes(1000))
    assert 2000 < sum(entry.stat().st_size for entry in entries()) <= 3500


TRAIN = """
import sys, numpy as np, xpnn
from xpnn.engines.cpu.runtime import jit

if "warm" in sys.argv:
    jit.machine_code = None
X = np.linspace(-1, 1, 30).reshape(10, 3)
net = xpnn.MLP([3, 3], init=lambda rng, shape: np.full(shape, 0.123456), compile=True, seed=0)
print(xpnn.Trainer(net, "squared_error", xpnn.SGD(0.123456)).fit(X, X, 2))
"""


def test_processes_that_race_for_an_entry_agree_and_the_next_does_not_compile(entries):
    def start(*arguments):
        return subprocess.Popen([sys.executable, "-c", TRAIN, *arguments], stdout=subprocess.PIPE, text=True)

    printed = {process.communicate(timeout=120)[0] for process in [start() for _ in range(3)]}
    assert printed == {start("warm").communicate(timeout=120)[0]}
    assert printed.pop().startswith("{'loss': [0.")
    # Neither a weight nor a setting is in the code.
    assert entries()
    assert not any(np.float32(0.123456).tobytes() in entry.read_bytes() for entry in entries())
