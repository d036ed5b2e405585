"""Estimators for raw tables: read the columns, encode them, train an ensemble of networks, and blend it."""
