// Half precision, as far as CuPy's float16.cuh needs it. CuPy computes some functions of booleans and bytes in it.
#pragma once

struct __half_raw {
    unsigned short x;
};

struct half {
    _Float16 value;
    half() = default;
    half(double number) : value(number) {}
    half(__half_raw bits) : value(__builtin_bit_cast(_Float16, bits)) {}
    operator float() const { return value; }
    explicit operator __half_raw() const { return __builtin_bit_cast(__half_raw, value); }
};

inline unsigned short __half_as_ushort(half number) { return __half_raw(number).x; }
inline half __ushort_as_half(unsigned short bits) { return __half_raw{bits}; }
