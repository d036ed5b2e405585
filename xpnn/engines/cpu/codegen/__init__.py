"""Writes LLVM's intermediate language: its values and functions, and every kernel but the dense product."""
