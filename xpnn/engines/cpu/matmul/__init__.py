"""Writes the dense matrix product: its kernel, its blocks and its tiles."""
