"""Checkpoints: all that a fit needs to go on after a crash."""

from xpnn.training.checkpoint.file import Checkpoint, CheckpointError, checked_path

__all__ = ["Checkpoint", "CheckpointError", "checked_path"]
