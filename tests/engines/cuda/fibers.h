// Enough of CUDA for g++ to run generated kernels unchanged. fibers.cpp has the scheduler.

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct Index {
    unsigned x;
};
extern Index threadIdx, blockIdx, gridDim;
extern char* shared;

void __syncthreads();
// Each lane of the warp hands in a value, and gets those of all.
const unsigned long long* exchange(unsigned long long value);
unsigned load_and_acquire(const unsigned* counter);
inline void increment_and_release(unsigned* counter) { ++*counter; }

template <class T> T __shfl_sync(unsigned, T value, int lane) {
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof(T));
    __builtin_memcpy(&value, exchange(bits) + lane, sizeof(T));
    return value;
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int bit) {
    return __shfl_sync(mask, value, threadIdx.x % 32 ^ bit);
}
inline unsigned __ballot_sync(unsigned, bool vote) {
    const unsigned long long* votes = exchange(vote);
    unsigned ballot = 0;
    for (int lane = 0; lane < 32; ++lane) ballot |= votes[lane] << lane;
    return ballot;
}
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }

#define UNARY(name)                                             \
    inline float name(float x) { return __builtin_##name##f(x); } \
    inline double name(double x) { return __builtin_##name(x); }
UNARY(sqrt) UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(tanh) UNARY(sin) UNARY(cos) UNARY(floor) UNARY(fabs)
inline float fmodf(float a, float b) { return __builtin_fmodf(a, b); }
inline double fmod(double a, double b) { return __builtin_fmod(a, b); }
template <class T> T fma(T a, T b, T c) { return a * b + c; }
