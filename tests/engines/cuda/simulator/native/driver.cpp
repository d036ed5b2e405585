// The driver's modules and launches. A module is a library that build.py made.

#include <dlfcn.h>

#include <cstdio>
#include <string>
#include <vector>

#include "fibers.h"
#include "streams.h"

namespace {
constexpr int MOST_THREADS = 1024;
enum Attribute { MAX_THREADS_PER_BLOCK = 0, MAX_DYNAMIC_SHARED_SIZE_BYTES = 8 };

// Its blocks and grids have one dimension.
Status launch(Kernel* kernel, Index blocks, Index threads, Grid grid, Stream* stream, void** arguments) {
    if (blocks.y * blocks.z * threads.y * threads.z != 1 || !grid.blocks) return INVALID_VALUE;
    if (!grid.threads || grid.threads > MOST_THREADS) return INVALID_VALUE;
    if ((int)grid.shared_bytes > kernel->most_shared_bytes) return INVALID_VALUE;
    if (grid.is_cooperative && (int)grid.blocks > machine.processors) return COOPERATIVE_LAUNCH_TOO_LARGE;
    std::vector<std::string> values;
    for (int k = 0; k < kernel->parameters; ++k) values.emplace_back((char*)arguments[k], kernel->sizes[k]);
    return enqueue(stream, kernel->name, [=]() mutable {
        std::vector<void*> addresses;
        for (std::string& value : values) addresses.push_back(value.data());
        return run_kernel(*kernel, addresses.data(), grid) ? SUCCESS : LAUNCH_TIMEOUT;
    });
}
}  // namespace

extern "C" {
Status cuDriverGetVersion(int* version) { return *version = 13000, SUCCESS; }
Status cuCtxGetCurrent(void** context) { return *context = &machine, SUCCESS; }
Status cuCtxGetDevice(int* gpu) { return *gpu = current_gpu, SUCCESS; }
Status cuGetErrorName(Status, const char** name) { return *name = "CUDA_ERROR", SUCCESS; }

Status cuGetErrorString(Status status, const char** text) {
    thread_local std::string kept;
    kept = "the simulated driver gave the status " + std::to_string(status);
    return *text = kept.c_str(), SUCCESS;
}

Status cuModuleLoadData(void** module, const char* path) {
    if ((*module = dlopen(path, RTLD_NOW))) return SUCCESS;
    std::fprintf(stderr, "%s\n", dlerror());
    return INVALID_IMAGE;
}

// The library stays, since its kernels may still be queued.
Status cuModuleUnload(void*) { return SUCCESS; }

Status cuModuleGetFunction(void** kernel, void* module, const char* name) {
    return (*kernel = dlsym(module, (name + std::string("_kernel")).c_str())) ? SUCCESS : NOT_FOUND;
}

Status cuFuncGetAttribute(int* value, Attribute attribute, Kernel* kernel) {
    *value = attribute == MAX_THREADS_PER_BLOCK ? MOST_THREADS : 0;
    if (attribute == MAX_DYNAMIC_SHARED_SIZE_BYTES) *value = kernel->most_shared_bytes;
    return SUCCESS;
}

Status cuFuncSetAttribute(Kernel* kernel, Attribute attribute, int value) {
    if (attribute != MAX_DYNAMIC_SHARED_SIZE_BYTES || value > machine.shared_bytes) return INVALID_VALUE;
    return kernel->most_shared_bytes = value, SUCCESS;
}

Status cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks) { return *blocks = 1, SUCCESS; }

#define LAUNCH(name, is_cooperative)                                                                                  \
    Status name(Kernel* kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,         \
                unsigned shared_bytes, Stream* stream, void** arguments) {                                            \
        return launch(kernel, {gx, gy, gz}, {bx, by, bz}, {gx, bx, shared_bytes, is_cooperative}, stream, arguments); \
    }
LAUNCH(cuLaunchKernel, false)
LAUNCH(cuLaunchCooperativeKernel, true)
}
