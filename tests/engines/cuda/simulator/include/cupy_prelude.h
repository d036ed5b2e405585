// What NVRTC knows beforehand, as far as CuPy's own kernels need it, and the headers that they all include.

#include <assert.h>
#include <math.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include <type_traits>

#include "device.h"

#define __CUDACC_VER_MAJOR__ 12

template <class A, class B> using Common =
    std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>, decltype(A() + B())>;
template <class A, class B> Common<A, B> max(A a, B b) { return a > b || b != b ? a : b; }
template <class A, class B> Common<A, B> min(A a, B b) { return a < b || b != b ? a : b; }

// No other thread runs meanwhile.
template <class T> T atomicExch(T* address, T value) {
    const T old = *address;
    *address = value;
    return old;
}
template <class T> T atomicCAS(T* address, T expected, T value) {
    return atomicExch(address, *address == expected ? value : *address);
}
#define ATOMIC_ADD(T) \
    inline T atomicAdd(T* address, T value) { return atomicExch<T>(address, *address + value); }
ATOMIC_ADD(int) ATOMIC_ADD(unsigned) ATOMIC_ADD(unsigned long long) ATOMIC_ADD(float) ATOMIC_ADD(double)

#include <cupy/atomics.cuh>
#include <cupy/carray.cuh>
#include <cupy/complex.cuh>
#include <cupy/math_constants.h>

// To divide the lowest integer by -1 wraps around on a GPU, but traps on x86.
template <class A, class B> auto floor_divide_wrapping(A x, B y) {
    return std::is_integral_v<A> && std::is_signed_v<B> && y == -1 ? -x : _floor_divide(x, y);
}
#define _floor_divide floor_divide_wrapping

// A GPU shifts all bits out where the distance is too long. x86 takes the distance modulo the width.
template <class T> T shift_left(T x, size_t distance) { return distance < 8 * sizeof(T) ? x << distance : 0; }
template <class T> T shift_right(T x, size_t distance) { return distance < 8 * sizeof(T) ? x >> distance : -(x < 0); }
