// Enough of CUDA C++ for g++ to compile a kernel unchanged. native/fibers.cpp runs its threads.
#pragma once

#define __device__
#define __host__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __shared__ static  // only one block that has such a variable runs at a time

#pragma GCC visibility push(default)
struct Index {
    unsigned x, y, z;
};
extern Index threadIdx, blockIdx, blockDim, gridDim;
extern char* shared;  // the block's dynamic shared memory

void __syncthreads();
// Each lane of the warp hands in a value, and gets those of all.
const unsigned long long* exchange(unsigned long long value);
// Lets the other threads run, for one that waits for them in a loop.
void spin();

struct Kernel {
    const char* name;
    void (*call)(void** arguments);
    int parameters;
    const int* sizes;
    bool has_barriers;  // if not, its threads need no fibers
    int most_shared_bytes = 48 << 10;
};
#pragma GCC visibility pop

template <auto function> struct Describe;
template <class... Parameter, void (*function)(Parameter...)> struct Describe<function> {
    static constexpr int count = sizeof...(Parameter), sizes[] = {sizeof(Parameter)..., 0};
    template <int... position> static void call(void** arguments) { function(*(Parameter*)arguments[position]...); }
    static constexpr Kernel kernel(const char* name, bool has_barriers) {
        return {name, call<__integer_pack(count)...>, count, sizes, has_barriers};
    }
};
#define DESCRIBE(name, has_barriers) \
    [[gnu::visibility("default")]] Kernel name##_kernel = Describe<name>::kernel(#name, has_barriers);

constexpr int warpSize = 32;

template <class T> T __shfl_sync(unsigned, T value, int lane, int width = warpSize) {
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof(T));
    lane = threadIdx.x % warpSize / width * width + lane % width;
    __builtin_memcpy(&value, exchange(bits) + lane, sizeof(T));
    return value;
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int bits, int width = warpSize) {
    return __shfl_sync(mask, value, threadIdx.x % width ^ bits, width);
}
template <class T> T __shfl_up_sync(unsigned mask, T value, int distance, int width = warpSize) {
    const int lane = threadIdx.x % width;
    return __shfl_sync(mask, value, lane < distance ? lane : lane - distance, width);
}
inline unsigned __ballot_sync(unsigned, bool vote) {
    const unsigned long long* votes = exchange(vote);
    unsigned ballot = 0;
    for (int lane = 0; lane < warpSize; ++lane) ballot |= votes[lane] << lane;
    return ballot;
}
inline void __syncwarp(unsigned = -1) { exchange(0); }

inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
