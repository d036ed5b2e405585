"""Shapley values against a background: of single rows, and as the importances of columns."""
