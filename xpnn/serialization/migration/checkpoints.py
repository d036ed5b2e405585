"""Brings a checkpoint of format version 1 to the present form."""

from typing import Any

import numpy as np


def upgraded_checkpoint(
    arrays: dict[str, np.ndarray], document: dict[str, Any]
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The arrays and the document as they would be written today."""
    counts = [name for name in arrays if name.endswith(".optimizer.step")]  # early stopping keeps one too
    arrays = arrays | {name.removesuffix("step") + "schedule_start": np.zeros_like(arrays[name]) for name in counts}
    sides = {side: units["Units"] for side, units in document["fit"]["scaling"]["Scaling"].items() if units}
    scaling = {f"{side}.{name}": row for side, rows in sides.items() for name, row in rows.items()}
    fit = _without_code(document["fit"]) | {"scaling": scaling}
    return arrays, document | {"xpnn": "0.1.0", "fit": fit, "policies": list(map(_policies, document["engines"]))}


def _without_code(fingerprint: Any) -> Any:
    """Version 1 told functions apart by their bytecode."""
    if isinstance(fingerprint, list):
        return list(map(_without_code, fingerprint))
    if not isinstance(fingerprint, dict):
        return fingerprint
    if list(fingerprint) in (["function"], ["method"], ["partial"]):
        return dict.fromkeys(fingerprint)
    return {name: _without_code(value) for name, value in fingerprint.items()}


def _policies(engines: dict[str, list[float]]) -> dict[str, tuple[float, int]]:
    """Version 1 counted the seconds that compiling would save by task, and a fit's steps all at its start."""

    def seconds(task: str) -> float:
        return max((counts[0] for name, counts in engines.items() if name.startswith(task)), default=0.0)

    return {"training": (seconds("step"), 0), "evaluation": (seconds("evaluate"), 0)}
