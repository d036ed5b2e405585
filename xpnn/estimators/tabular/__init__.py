"""Estimators for raw tables: read the columns, encode them, train an ensemble of networks, and blend it."""

from xpnn import optional

optional.require("A tabular estimator", "narwhals", "pandas")
