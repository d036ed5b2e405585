"""Describe the machine, and lay timings out as a Markdown table."""

import argparse
import importlib.metadata
import os
import platform
import re
import statistics
from pathlib import Path

from cases import Case
from timing import Timing

THREAD_SETTINGS = ("OMP_", "OPENBLAS_", "MKL_", "XLA_FLAGS")  # each holds some libraries back, and not others


def count(text: str) -> int:
    """The type of an option that counts something."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number of at least 1")
    return int(text)


def command_line(description: str | None, rounds: int = 5) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rounds", type=count, default=rounds, help=f"timings of each contender (default: {rounds})")
    return parser


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def machine(libraries: list[str]) -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    versions = [f"{name} {importlib.metadata.version(name)}" for name in ["numpy", "llvmlite", *libraries]]
    settings = [f"{name}={value}" for name, value in sorted(os.environ.items()) if name.startswith(THREAD_SETTINGS)]
    return {
        "hardware": f"{model[1] if model else platform.processor()}, {cores()} cores, {platform.machine()}",
        "software": ", ".join([platform.system(), f"Python {platform.python_version()}", *versions, *settings]),
    }


def speedup(timings: dict[str, Timing]) -> float:
    """How many times faster xpnn is than the best of its peers."""
    best = min(timing.microseconds for library, timing in timings.items() if library != "xpnn")
    return best / timings["xpnn"].microseconds


def summary(ratios: list[float]) -> str:
    return f"Geometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}."


def shape(case: Case) -> str:
    """The widths, with those in the middle of a deep network summed up as a count and a range."""
    first, *hidden, last = case.widths
    if len(hidden) > 4:
        extremes = "..".join(map(str, sorted({min(hidden), max(hidden)})))
        return f"{first}-({len(hidden)} × {extremes})-{last}"
    return "-".join(map(str, case.widths))


def line(name: str, detail: str, *figures: str) -> str:
    return "| " + " | ".join([f"{name:20}", f"{detail:24}", *(f"{figure:>12}" for figure in figures)]) + " |"


def heading(name: str, detail: str, *figures: str) -> str:
    return line(name, detail, *figures) + "\n" + line("-" * 20, "-" * 24, *["-" * 11 + ":"] * len(figures))


def times(libraries: list[str], timings: dict[str, Timing]) -> list[str]:
    """Each library's microseconds, with a decimal only where it says something."""
    figures = {library: timing.microseconds for library, timing in timings.items()}
    return [f"{figures[name]:,.{int(figures[name] < 1000)}f}" if name in figures else "" for name in libraries]


def header(libraries: list[str]) -> str:
    return heading("Case", "Widths", "Batch", *libraries, "Ratio", "Compile, s")


def row(case: Case, libraries: list[str], timings: dict[str, Timing], compile_seconds: float | None) -> str:
    name = case.name if case.variant == "plain" else f"{case.name} {case.variant}"
    compiling = "" if compile_seconds is None else f"{compile_seconds:.2f}"
    return line(name, shape(case), f"{case.batch:,}", *times(libraries, timings), f"{speedup(timings):.2f}", compiling)
