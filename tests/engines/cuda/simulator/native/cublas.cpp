// cuBLAS's products of column-major matrices, with its checks and the rounding of its tensor cores.

#include <algorithm>
#include <vector>

#include "streams.h"

namespace {
// As cublas_api.h and library_types.h number them.
enum CublasStatus { OK = 0, BAD_VALUE = 7, EXECUTION_FAILED = 13, NOT_SUPPORTED = 15 };
enum Type { FLOAT32 = 0, FLOAT64 = 1, BFLOAT16 = 14 };
constexpr int COMPUTE_TF32 = 77, AMPERE = 80;
constexpr unsigned KEPT_BY_TF32 = ~0x1FFFu;

struct Handle {
    Stream* stream = nullptr;
    bool has_workspace = false;
    int pointer_mode = 0, math_mode = 0;
};

struct Factor {
    const void* values;
    Type type;
    int ld;
    bool is_flipped, is_tf32;

    bool fits(int rows, int columns) const { return ld >= std::max(1, is_flipped ? columns : rows); }

    double operator()(long i, long j) const {
        const long at = is_flipped ? j + i * ld : i + j * ld;
        if (type == FLOAT64) return ((const double*)values)[at];
        const unsigned bits =
            type == BFLOAT16 ? ((const unsigned short*)values)[at] << 16 : ((const unsigned*)values)[at];
        return __builtin_bit_cast(float, is_tf32 ? bits & KEPT_BY_TF32 : bits);
    }
};

template <class T> void multiply(int m, int n, int k, T alpha, Factor A, Factor B, T beta, T* C, long ldc) {
    std::vector<T> packed((size_t)m * k);
    std::vector<double> sums(m);  // a GPU's many short sums round less than one long one would
    for (long l = 0; l < k; ++l)
        for (long i = 0; i < m; ++i) packed[i + l * m] = A(i, l);
    for (long j = 0; j < n; ++j) {
        std::fill(sums.begin(), sums.end(), 0);
        for (long l = 0; l < k; ++l) {
            const T b = B(l, j), *column = &packed[l * m];
            for (long i = 0; i < m; ++i) sums[i] += column[i] * b;
        }
        for (long i = 0; i < m; ++i) C[i + j * ldc] = alpha * sums[i] + (beta ? beta * C[i + j * ldc] : 0);
    }
}

template <class T> Work product(int m, int n, int k, void* alpha, Factor A, Factor B, void* beta, void* C, int ldc) {
    return [=, a = *(T*)alpha, b = *(T*)beta] { return multiply(m, n, k, a, A, B, b, (T*)C, ldc), SUCCESS; };
}
}  // namespace

extern "C" {
CublasStatus cublasCreate_v2(Handle** made) { return *made = new Handle, OK; }
CublasStatus cublasDestroy_v2(Handle* handle) { return delete handle, OK; }
CublasStatus cublasGetPointerMode_v2(Handle* handle, int* mode) { return *mode = handle->pointer_mode, OK; }
CublasStatus cublasSetPointerMode_v2(Handle* handle, int mode) { return handle->pointer_mode = mode, OK; }
CublasStatus cublasGetMathMode(Handle* handle, int* mode) { return *mode = handle->math_mode, OK; }
CublasStatus cublasSetMathMode(Handle* handle, int mode) { return handle->math_mode = mode, OK; }

CublasStatus cublasSetStream_v2(Handle* handle, Stream* stream) {
    return handle->stream = stream, handle->has_workspace = false, OK;
}

CublasStatus cublasSetWorkspace_v2(Handle* handle, size_t address, size_t) {
    return address % 256 ? BAD_VALUE : (handle->has_workspace = true, OK);
}

CublasStatus cublasGemmEx(Handle* handle, int flip_a, int flip_b, int m, int n, int k, void* alpha, void* a,
                          Type a_type, int lda, void* b, Type b_type, int ldb, void* beta, void* c, Type c_type,
                          int ldc, int arithmetic, int) {
    const Factor A{a, a_type, lda, flip_a != 0, arithmetic == COMPUTE_TF32};
    const Factor B{b, b_type, ldb, flip_b != 0, arithmetic == COMPUTE_TF32};
    if (!A.fits(m, k) || !B.fits(k, n) || ldc < std::max(1, m)) return BAD_VALUE;
    if (a_type != b_type || c_type != (a_type == BFLOAT16 ? FLOAT32 : a_type)) return NOT_SUPPORTED;
    if (a_type == BFLOAT16 && machine.architecture < AMPERE) return NOT_SUPPORTED;
    if (is_capturing(handle->stream) && !handle->has_workspace) return EXECUTION_FAILED;
    const auto make = c_type == FLOAT64 ? product<double> : product<float>;
    return enqueue(handle->stream, "cublas", make(m, n, k, alpha, A, B, beta, c, ldc)), OK;
}

CublasStatus cublasSgemmEx(Handle* handle, int flip_a, int flip_b, int m, int n, int k, void* alpha, void* a,
                           Type a_type, int lda, void* b, Type b_type, int ldb, void* beta, void* c, Type c_type,
                           int ldc) {
    return cublasGemmEx(handle, flip_a, flip_b, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, 0,
                        0);
}

#define GEMM(name, type)                                                                                              \
    CublasStatus name(Handle* handle, int flip_a, int flip_b, int m, int n, int k, void* alpha, void* a, int lda,     \
                      void* b, int ldb, void* beta, void* c, int ldc) {                                               \
        return cublasSgemmEx(handle, flip_a, flip_b, m, n, k, alpha, a, type, lda, b, type, ldb, beta, c, type, ldc); \
    }
GEMM(cublasSgemm_v2, FLOAT32)
GEMM(cublasDgemm_v2, FLOAT64)
}
