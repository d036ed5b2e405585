// Runs one launch of a kernel on the calling thread.
#pragma once

#include "device.h"

struct Grid {
    unsigned blocks, threads, shared_bytes;
    bool is_cooperative;  // only then are its blocks on the machine together
};

// It returns false if the threads wait for each other for ever.
bool run_kernel(const Kernel& kernel, void** arguments, Grid grid);
