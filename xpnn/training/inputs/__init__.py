"""From the losses, data and metrics that a user gives to checked batches.

The sources are those of `xpnn.data`. This is how a fit shuffles the ones that do not fit in memory.

A file is read in windows of 8 million values, which is 32 MB of float32. A thread reads the next window while the
engine trains on the present one. In every epoch, each window is filled with 256 random blocks of rows from all over the
file, or four blocks for each class if that is more, and its rows are then shuffled. So reads are sequential within a
block, and each window is a fair sample even of a sorted file. HDF5 and Zarr decompress a whole chunk of their own for
each block that touches it, which is why large chunks are slow.

Of a series of chunks, the rows that fit in one window are mixed. The chunks count as sorted if the distribution of the
targets differs from one window to the next. Of many regression targets, the first four are compared. A sequence is
tried before training on up to 32 windows, another iterable in one extra pass, and a generator during training. In each
epoch, sorted chunks are copied to a temporary file in the network's dtype, which is then shuffled as any file is. That
takes no more memory. With `shuffle=False`, nothing is compared or copied.
"""
