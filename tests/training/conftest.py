"""What the tests of checkpoints share."""

import pytest


@pytest.fixture
def path(tmp_path, monkeypatch):
    """Where a checkpoint is written after every epoch."""
    monkeypatch.setattr("xpnn.training.checkpoint.file.TRAINING_PER_WRITE", 0)
    return tmp_path / "runs" / "fit.safetensors"
