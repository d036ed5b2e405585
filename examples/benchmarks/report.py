"""Describe the machine, and lay timings out as a Markdown table."""

import importlib.metadata
import os
import platform
import re
from pathlib import Path

from cases import Case
from timing import Timing


def machine(libraries: list[str]) -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    versions = [f"{name} {importlib.metadata.version(name)}" for name in ["numpy", "llvmlite", *libraries]]
    return {
        "hardware": f"{model[1] if model else platform.processor()}, {cores} cores, {platform.machine()}",
        "software": ", ".join([platform.system(), f"Python {platform.python_version()}", *versions]),
    }


def speedup(timings: dict[str, Timing]) -> float:
    """How many times faster xpnn is than the best of its peers."""
    best = min(timing.microseconds for library, timing in timings.items() if library != "xpnn")
    return best / timings["xpnn"].microseconds


def shape(case: Case) -> str:
    """The widths, with those in the middle of a deep network summed up as a count and a range."""
    first, *hidden, last = case.widths
    if len(hidden) > 4:
        extremes = "..".join(map(str, sorted({min(hidden), max(hidden)})))
        return f"{first}-({len(hidden)} × {extremes})-{last}"
    return "-".join(map(str, case.widths))


def line(name: str, widths: str, *figures: str) -> str:
    return "| " + " | ".join([f"{name:17}", f"{widths:24}", *(f"{figure:>12}" for figure in figures)]) + " |"


def header(libraries: list[str]) -> str:
    figures = ["Batch", *libraries, "Ratio", "Compile, s"]
    return line("Case", "Widths", *figures) + "\n" + line("-" * 17, "-" * 24, *["-" * 11 + ":"] * len(figures))


def row(case: Case, libraries: list[str], timings: dict[str, Timing]) -> str:
    name = case.name if case.variant == "plain" else f"{case.name} {case.variant}"
    times = [f"{timings[library].microseconds:,.1f}" if library in timings else "" for library in libraries]
    ratio, compiling = f"{speedup(timings):.2f}", f"{timings['xpnn'].compile_seconds:.2f}"
    return line(name, shape(case), f"{case.batch:,}", *times, ratio, compiling)
