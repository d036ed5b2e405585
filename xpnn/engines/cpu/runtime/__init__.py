"""Compiles or loads a program, gives it memory and threads, and calls it."""
