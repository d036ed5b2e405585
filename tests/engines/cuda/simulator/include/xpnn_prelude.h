// What NVRTC knows beforehand, as far as the engine's kernels need it. To include math.h would be slower.

#include "device.h"

#define UNARY(name)                                               \
    inline float name(float x) { return __builtin_##name##f(x); } \
    inline double name(double x) { return __builtin_##name(x); }
UNARY(sqrt) UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(tanh) UNARY(sin) UNARY(cos) UNARY(floor) UNARY(fabs)
inline float fmodf(float a, float b) { return __builtin_fmodf(a, b); }
inline double fmod(double a, double b) { return __builtin_fmod(a, b); }
template <class T> [[gnu::always_inline]] inline T fma(T a, T b, T c) { return a * b + c; }

// basics.cuh has these two in PTX.
inline void increment_and_release(unsigned* counter) { ++*counter; }
inline unsigned load_and_acquire(const unsigned* counter) { return spin(), *counter; }
