"""All that knows how earlier releases wrote their pickles and checkpoints."""

from xpnn.serialization.migration.checkpoints import upgraded_checkpoint
from xpnn.serialization.migration.pickles import added_parameters, install, take_contents
from xpnn.serialization.migration.tabular import upgraded_intervals

__all__ = ["added_parameters", "install", "take_contents", "upgraded_checkpoint", "upgraded_intervals"]
