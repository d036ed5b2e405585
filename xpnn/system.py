"""The limits that the system and the user set on memory, caches and threads."""

import functools
import itertools
import math
import os
import threading
from collections.abc import Iterator
from pathlib import Path

import threadpoolctl

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
BYTES_TAKEN_FREELY = 1 << 24


def require_memory(what: str, size: int) -> None:
    """Refuse `size` bytes that the machine lacks. Linux and macOS would grant them, and kill the process later."""
    if size <= BYTES_TAKEN_FREELY or not hasattr(os, "sysconf"):
        return
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = _memory_limit()
    if size > min(memory, limit):
        owner = "this container or job may use" if limit < memory else "this machine has"
        raise MemoryError(
            f"{what} needs {size / 1e9:,.1f} GB, but {owner} {min(memory, limit) / 1e9:,.1f} GB of memory."
        )


def cache_bytes(level: int) -> int | None:
    """The size of the first core's data cache of this level, where Linux tells it."""
    for cache in sorted(CACHES.glob("index*")):
        its_level, kind, kilobytes = (_text(cache / name).rstrip("K\n") for name in ("level", "type", "size"))
        if its_level == str(level) and kind != "Instruction" and kilobytes.isdecimal():
            return int(kilobytes) << 10
    return None


class _ThisThread(threading.local):
    limit: float = math.inf


_this_thread = _ThisThread()


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    """Lets `threadpoolctl.threadpool_limits` reach us, as one more library that multiplies matrices."""

    user_api = "blas"
    internal_api = "xpnn"
    # A controller has to name a loaded library. Ours is generated later, so it names NumPy's.
    filename_prefixes = ("_multiarray_umath",)
    limit: float = math.inf

    def get_num_threads(self) -> int:
        # threadpoolctl sets this count again later, for all threads, so one thread's own limit must stay out of it.
        return max(1, int(min(_allowed(), _Controller.limit)))

    def set_num_threads(self, num_threads: int) -> None:
        # Leaving a `threadpool_limits` block sets the old count again, and that must not outlive its own causes.
        _Controller.limit = num_threads if num_threads < _allowed() else math.inf

    def get_version(self) -> None:
        return None


threadpoolctl.register(_Controller)


def thread_limit() -> int:
    """The limit at this moment."""
    return max(1, int(min(_allowed(), _Controller.limit, _this_thread.limit)))


def limit_this_thread(threads: int) -> None:
    """Limit what the calling thread runs from now on. It is for the workers of a pool, which share the cores."""
    _this_thread.limit = threads


def _allowed() -> float:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, _quota(), int(asked) if asked.isdecimal() and int(asked) else math.inf)


@functools.cache
def _quota() -> float:
    """The cores' worth of time that a container or a job is granted."""
    settings = _settings("cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return min((math.ceil(time / period) for time, period in settings), default=math.inf)


def _memory_limit() -> float:
    """The bytes that a container or a job is granted."""
    return min((size for (size,) in _settings("memory", ["memory.max"], ["memory.limit_in_bytes"])), default=math.inf)


def _settings(controller: str, *versions: list[str]) -> Iterator[list[int]]:
    """The numbers that limit our cgroup and each one above it. `versions` names their files in cgroups v2 and v1."""
    folders = [CGROUPS, CGROUPS / controller]  # a container sees its own group here, whatever that is called
    for line in _text(OWN_CGROUPS).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            folders += [CGROUPS / controllers / level for level in (own, *own.parents)]
    for folder, files in itertools.product(folders, versions):
        words = [word for file in files for word in _text(folder / file).split()]
        if words and all(word.isdecimal() for word in words):  # "max" and "-1" mean that there is no limit
            yield [int(word) for word in words]


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
