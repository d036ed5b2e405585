"""The CUDA engine: stages of fused kernels around cuBLAS, replayed as a graph or looping on the GPU itself.

How a step runs
---------------
The engine groups the kernels that the compiler schedules into stages. A stage is the work that blocks of threads can do
without waiting for each other.

A small network has two stages. In the first, each block takes its own examples forward and backward. In the second,
each block computes the gradients of some weights and updates them. One resident kernel stays on the GPU and loops over
the minibatches, with a barrier after each stage. A large network's step is instead a CUDA graph of fused kernels and
cuBLAS calls, with at most 6 nodes a layer plus 2 for a dense ReLU network under Adam.

When a batch has more than 2,048 examples, the blocks share each sum over it. A later stage adds their parts in a fixed
order, so the results still repeat bit for bit.

Rows that stay on the host are uploaded about 8 MiB at a time, on a stream of their own, while the previous ones are
computed. "tf32" and "bf16" apply only to large products, since small ones would gain nothing.

Compiling
---------
On a simulated H100, a first fit of 784-128-10 compiles one kernel of xpnn's, and at most two small ones of CuPy's.
Eager code has CuPy compile about 50. NVRTC's time grows with the length of the code, and faster than that within one
function. So the engine writes code in three ways:

- A program of up to 36 loops, as for a plain network of five layers, is all inlined.
- In a program with more, work that differs only in its addresses, as in layers of one shape, calls a shared function.
- With more than 30 kinds of loop, as in the tabular recipes, loops are also unrolled about half as far. By the
  planner's model, those recipes' steps take 2 to 12% longer for it on an H100.

A tabular fit compiles a recipe on each core, up to ten at once. The CPU predicts for its held-out rows, unless they are
so many that they repay a further program. Under backend="auto", its choice of the GPU counts steps, multiply-adds,
cores and the GPU's multiprocessors.

Checking
--------
Before new kernels touch the weights, they take one step on copies. The result must agree with the eager step's as
closely as rounding explains. NumPy takes that step, or CuPy if it has more than 10¹¹ multiply-adds or 10⁹ elements. A
step with batch norm over several MPI ranks is not checked.

Files
-----
`stages.py`
    Groups the kernels into stages.
`tiling.py`, `costs.py`, `machine.py`
    Estimate the cycles on this GPU to choose the size of each tile, and which products go to cuBLAS.
`plan.py`
    Gives each matrix its place, in shared memory if only one block reads it.
`source.py`, `routines.py`, `expressions.py`, `*.cuh`
    Write the CUDA C++: the kernels, the functions that they call, and each element's formula.
`engine.py`, `feed.py`
    Upload the order of the examples and any rows from the host, and queue the steps.
`gpu.py`, `cublas.py`
    Hold the engine's calls into CuPy and cuBLAS.
`verify.py`
    Compares new kernels with the eager step.
`describe.py`
    Shows a plan as text, for `Trainer.describe`.
"""
