"""Data-parallel training: each MPI rank finds the gradients of its own rows, and all apply their sum.

A step is compiled in two halves, with one all-reduce of the gradients between them. Batch norm takes its statistics
over all ranks. That adds one tiny all-reduce for the number of rows and four for each such layer, and splits the
compiled code at those points.

When it pays
------------
This is a model, not a measurement. Take P weights, a batch of B rows on each of N machines, F operations a second on
each, and a link of latency α and bandwidth β::

    compute    = 6 P B / F                            forward and backward
    all-reduce = 2 α log₂ N + 2 (1 − 1/N) · 4 P / β   reduce-scatter and all-gather of float32
    speed-up   = N · compute / (compute + all-reduce)

Computing and communicating do not overlap. `examples/benchmarks/scaling.py model` prints the B at which they take
equally long, so that the speed-up is N / 2. With four times that batch, it is 0.8 N. The script takes α as 50 µs for
10 Gbit/s Ethernet, and as 2 µs for 100 Gbit/s InfiniBand.

From about 100,000 weights, the size of the network hardly matters, since both costs grow with it. B is then about 0.1
row per GFLOP/s on InfiniBand, and 1 on Ethernet. The model leaves out that a shared step also pays for a separate pass
of the optimizer and a return to Python.
"""
