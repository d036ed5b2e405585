"""The CPU engine: from a graph to threaded vector code, through LLVM.

==================== ================================================================================================
engine.py            Binds a program to its state, and checks the arrays that it is called with
partition.py         Divides long sums into parts
program.py           Writes a function for each kind of kernel, and lists the calls of each phase
layout.py, target.py The frame that Python and the code share, and the processor with its registers, caches and tuning
codegen/             Writes the intermediate language: elementwise work, `exp` and its kin, reductions, copies of the
                     user's rows, and the loops that follow a frame's calls
matmul/              Writes the matrix product: its blocks, packing and tiles, few rows, skipped zeros and bfloat16
runtime/             Compiles or loads the functions, gives a program memory, chooses its threads, and calls it
==================== ================================================================================================

Long sums are divided into parts. Passing a number between two cores costs as much as 48 multiply-adds. Where that would
dominate, each worker sums its own part, so that the larger operand stays in its cache. The number of parts is a power
of two that depends on the shapes and the machine, and never on the threads in use. That is why any number of threads
gives the same bits.

Tiles fill the registers, and blocks the caches. Linux tells the caches' sizes, and elsewhere they are taken to be 32 KB
and 512 KB. Where a result has few rows, as a classifier's has, a vector holds several terms of each row's sum, and the
gradient is computed as its transpose. A large batch goes in strips of examples, each of which passes forward and back
while its temporaries are in the cache.

Products skip zeros. Where an operand is the data, or comes from a ReLU, a mask or `where`, the kernel samples it in
each step, and estimates whether it is quicker to visit only the terms that are not zero.

A batch is read where it lies if only products read it and its rows are in order. Otherwise its rows are gathered into a
buffer. For a prediction, that also transposes column-major data, such as a data frame's.

The calling thread leads. It posts shares of each phase to the helper threads, and does every share that no helper has
taken. So it never waits for a thread that is asleep or has no core, and several processes can share the cores. A native
call lasts some hundredths of a second, or one step if that is longer, and Ctrl-C is heard between calls. Subnormal
numbers count as zero inside a call, and the thread's flags are restored after it.
"""
