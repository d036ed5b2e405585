// What generated kernels are written in: matrices, batches, NumPy's arithmetic and the barrier between blocks.

#define DEVICE __device__ __forceinline__
using int32 = int;
using uint32 = unsigned;
using int64 = long long;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;
using uint16 = unsigned short;  // the bits of a bfloat16

// Column-major. A block's own part of a matrix, in shared memory, starts at the element `origin` of the whole.
template <class T, int LD> struct Matrix {
    T* values;
    int64 origin;
    DEVICE T& operator()(int i, int j) const { return values[i + (int64)j * LD - origin]; }
};

// The user's data, with a row per example. Without `order`, its rows are taken in turn.
template <class T> struct Dense {
    const T* values;
    const int64* order;
    int64 row_stride, column_stride;
    DEVICE T operator()(int feature, int position) const {
        return values[(order ? order[position] : position) * row_stride + feature * column_stride];
    }
};

// Rows in CSR form, without duplicates and already in the order of the run.
template <class T> struct Sparse {
    const T* values;
    const int64 *starts, *features;
};

template <class T> DEVICE T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> DEVICE T minimum(T a, T b) { return a < b || a != a ? a : b; }
DEVICE int clamp(int index, int size) { return minimum(maximum(index, 0), size - 1); }
template <class T> DEVICE bool is_finite(T x) { return x - x == 0; }

// A remainder takes the sign of the divisor.
template <class T> DEVICE T signed_like(T rest, T b) { return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest; }
template <class T> DEVICE T modulo(T a, T b) { return b == 0 || (b < 0 && b == T(-1)) ? 0 : signed_like<T>(a % b, b); }
DEVICE float modulo(float a, float b) { return signed_like(fmodf(a, b), b); }
DEVICE double modulo(double a, double b) { return signed_like(fmod(a, b), b); }

template <class T> DEVICE T shift_left(T a, T b) { return (uint64)b < 8 * sizeof(T) ? T((uint64)a << b) : 0; }
template <class T> DEVICE T shift_right(T a, T b) { return (uint64)b < 8 * sizeof(T) ? a >> b : a < 0 ? T(-1) : 0; }

// Rounds to the nearest, and a tie to even.
DEVICE uint16 bfloat16(float x) {
    const uint32 bits = __float_as_uint(x);
    return x != x ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

#ifdef __CUDACC__
extern __shared__ __align__(64) char shared[];

#if __CUDA_ARCH__ < 700  // a P100 or a GTX 1080 has only fences
DEVICE void increment_and_release(uint32* counter) { __threadfence(), atomicAdd(counter, 1u); }

DEVICE uint32 load_and_acquire(const uint32* counter) {
    const uint32 value = *(const volatile uint32*)counter;
    __threadfence();
    return value;
}
#else
DEVICE void increment_and_release(uint32* counter) {
    asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
}

DEVICE uint32 load_and_acquire(const uint32* counter) {
    uint32 value;
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
    return value;
}
#endif
#endif

// A barrier for blocks that are all on the GPU at once. The count of arrivals starts at 0, and only ever grows.
struct GridBarrier {
    uint32* arrivals;
    uint32 expected;

    DEVICE void wait() {
        __syncthreads();
        if (gridDim.x == 1) return;
        expected += gridDim.x;
        if (threadIdx.x == 0) {
            increment_and_release(arrivals);
            while ((int32)(load_and_acquire(arrivals) - expected) < 0) {}
        }
        __syncthreads();
    }
};
