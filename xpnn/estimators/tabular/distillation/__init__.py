"""From an ensemble, or any fitted estimator, to one small network that answers as it does."""
