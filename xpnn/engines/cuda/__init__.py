"""The CUDA engine: stages of fused kernels around cuBLAS, replayed as a graph or looping on the GPU itself."""
