"""The math: pure functions of Array API arrays, with a column per example."""
