"""All that knows how earlier releases wrote their pickles and checkpoints."""

from xpnn.migration.checkpoints import upgraded_checkpoint
from xpnn.migration.pickles import install, serve_old_names, take_contents

__all__ = ["install", "serve_old_names", "take_contents", "upgraded_checkpoint"]
