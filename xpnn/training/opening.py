"""Superseded by `training.data`."""

from xpnn.training.data import open_batch, open_data, unpacked

__all__ = ["open_batch", "open_data", "unpacked"]
