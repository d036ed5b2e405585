// The runtime's devices and memory. The memory of a simulated GPU is the host's.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>

#include "streams.h"

Machine machine;
thread_local int current_gpu;

namespace {
constexpr size_t MEMORY_BYTES = 4ul << 30, ALIGNMENT = 512;
constexpr char POISON = -1;                                   // NaN, as a float
enum MemoryType { PAGEABLE = 0, PINNED = 1, ON_DEVICE = 2 };  // as cudaMemoryType

struct Allocation {
    MemoryType type;
    int gpu;
    size_t bytes;
};

std::mutex mutex;
std::map<const char*, Allocation> allocations;
std::map<int, size_t> bytes_used;

Allocation find(const void* address) {
    std::lock_guard lock(mutex);
    auto found = allocations.upper_bound((const char*)address);
    if (found == allocations.begin() || (--found)->first + found->second.bytes <= address) return {PAGEABLE, -2, 0};
    return found->second;
}

Status allocate(void** address, size_t bytes, MemoryType type) {
    std::lock_guard lock(mutex);
    if (type == ON_DEVICE) {
        if (bytes_used[current_gpu] + bytes > MEMORY_BYTES) return OUT_OF_MEMORY;
        bytes_used[current_gpu] += bytes;
    }
    if (posix_memalign(address, ALIGNMENT, bytes)) return OUT_OF_MEMORY;
    allocations[(char*)std::memset(*address, POISON, bytes)] = {type, current_gpu, bytes};
    machine.gpus_used |= 1 << current_gpu;
    return SUCCESS;
}

Status release(void* address) {
    const Status status = cudaDeviceSynchronize();
    const Allocation freed = find(address);
    std::lock_guard lock(mutex);
    if (freed.type == ON_DEVICE) bytes_used[freed.gpu] -= freed.bytes;
    allocations.erase((char*)address);
    std::free(address);
    return status;
}

// By the numbers of cudaDeviceAttr.
int attribute(int number) {
    switch (number) {
        case 1: return 1024;                                  // MaxThreadsPerBlock
        case 5: return 0x7FFFFFFF;                            // MaxGridDimX
        case 8: return 48 << 10;                              // MaxSharedMemoryPerBlock
        case 10: return 32;                                   // WarpSize
        case 16: return machine.processors;                   // MultiProcessorCount
        case 75: return machine.architecture / 10;            // ComputeCapabilityMajor
        case 76: return machine.architecture % 10;            // ComputeCapabilityMinor
        case 87: return machine.architecture == 75 ? 32 : 2;  // SingleToDoublePrecisionPerfRatio
        case 95: return 1;                                    // CooperativeLaunch
        case 97: return machine.shared_bytes;                 // MaxSharedMemoryPerBlockOptin
        default: return 0;
    }
}
}  // namespace

extern "C" {
Status cudaGetLastError() { return SUCCESS; }
Status cudaDriverGetVersion(int* version) { return *version = 13000, SUCCESS; }
Status cudaGetDeviceCount(int* count) { return *count = machine.gpus, SUCCESS; }
Status cudaGetDevice(int* gpu) { return *gpu = current_gpu, SUCCESS; }
Status cudaSetDevice(int gpu) { return gpu < 0 || gpu >= machine.gpus ? INVALID_DEVICE : (current_gpu = gpu, SUCCESS); }
Status cudaDeviceGetAttribute(int* value, int number, int) { return *value = attribute(number), SUCCESS; }
Status cudaDeviceGetPCIBusId(char* text, int room, int gpu) {
    return snprintf(text, room, "0000:%02x:00.0", gpu), SUCCESS;
}
Status cudaDeviceCanAccessPeer(int* answer, int, int) { return *answer = 0, SUCCESS; }

// How cudaDeviceProp begins. The fields that follow differ between versions of CUDA, and are left unset.
struct Properties {
    char name[256] = "Simulated GPU", identifiers[28] = {};
    size_t memory_bytes = MEMORY_BYTES, shared_bytes = 48 << 10;
    int registers = 1 << 16, warp_size = 32;
};

Status cudaGetDeviceProperties(Properties* properties, int) { return *properties = {}, SUCCESS; }

Status cudaMalloc(void** address, size_t bytes) { return allocate(address, bytes, ON_DEVICE); }
Status cudaHostAlloc(void** address, size_t bytes, unsigned) { return allocate(address, bytes, PINNED); }
Status cudaFree(void* address) { return release(address); }
Status cudaFreeHost(void* address) { return release(address); }

Status cudaMemGetInfo(size_t* free, size_t* total) {
    std::lock_guard lock(mutex);
    return *free = MEMORY_BYTES - bytes_used[current_gpu], *total = MEMORY_BYTES, SUCCESS;
}

struct PointerAttributes {
    MemoryType type;
    int gpu;
    void *on_device, *on_host;
};

Status cudaPointerGetAttributes(PointerAttributes* attributes, void* address) {
    const auto [type, gpu, bytes] = find(address);
    *attributes = {type, gpu, type == PAGEABLE ? nullptr : address, type == ON_DEVICE ? nullptr : address};
    return SUCCESS;
}

// As in CUDA, pageable memory is read before the call returns, and a copy to it is complete by then.
Status cudaMemcpyAsync(void* target, const void* source, size_t bytes, int, Stream* stream) {
    if (!bytes) return SUCCESS;
    const MemoryType to = find(target).type, from = find(source).type;
    const char* name = from != ON_DEVICE ? "upload" : to != ON_DEVICE ? "download" : "copy";
    if ((to == PAGEABLE || from == PAGEABLE) && is_capturing(stream)) return STREAM_CAPTURE_UNSUPPORTED;
    enqueue(stream, name, [=, staged = std::string((const char*)source, from == PAGEABLE ? bytes : 0)] {
        return std::memmove(target, from == PAGEABLE ? staged.data() : source, bytes), SUCCESS;
    });
    return to == PAGEABLE ? cudaStreamSynchronize(stream) : SUCCESS;
}

Status cudaMemcpy(void* target, const void* source, size_t bytes, int kind) {
    const Status status = cudaMemcpyAsync(target, source, bytes, kind, nullptr);
    return status ? status : cudaStreamSynchronize(nullptr);
}

// It waits for the work of both GPUs.
Status cudaMemcpyPeer(void* target, int, const void* source, int, size_t bytes) {
    const Status status = cudaDeviceSynchronize();
    return status ? status : cudaMemcpy(target, source, bytes, 0);
}

Status cudaMemcpyPeerAsync(void* target, int, const void* source, int, size_t bytes, Stream* stream) {
    return cudaMemcpyAsync(target, source, bytes, 0, stream);
}

Status cudaMemsetAsync(void* target, int value, size_t bytes, Stream* stream) {
    return enqueue(stream, "clear", [=] { return std::memset(target, value, bytes), SUCCESS; });
}

Status cudaMemset(void* target, int value, size_t bytes) { return cudaMemsetAsync(target, value, bytes, nullptr); }
}
