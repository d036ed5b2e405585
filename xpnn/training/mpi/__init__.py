"""Data-parallel training: each MPI rank finds the gradients of its own rows, and all apply their sum."""
