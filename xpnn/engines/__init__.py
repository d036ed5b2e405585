"""Engines run a pure function over minibatches: as it stands, or compiled for the CPU or the GPU."""
