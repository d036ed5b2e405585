"""The release. A checkpoint compares traced graphs only within one, so it rises with each."""

__version__ = "0.3.0"
