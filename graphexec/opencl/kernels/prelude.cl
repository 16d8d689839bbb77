// What every kernel starts with. A launch is one-dimensional, and `Index` is wide enough for its tensors.

#if HAS_DOUBLES
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#else  // they are only moved, as their bits
#define double ulong
#define double2 ulong2
#define double4 ulong4
#endif

#define INLINE static inline __attribute__((always_inline))
#define KERNEL(name) kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void name(PARAMETERS)
#define UNROLLED _Pragma("unroll")
#define PRAGMA(text) _Pragma(#text)
#define UNROLLED_BY(count) PRAGMA(unroll count)
#define CEIL_DIV(a, b) ((Index)(((Unsigned)(a) + (b) - 1) / (b)))
#define LONGEST_SUM 256  // terms that are added one by one. Longer sums are sums of such sums, to bound their error.

#define HIDDEN "//ptx "  // from NVIDIA's OpenCL compiler, which refuses some instructions. The engine uncomments them.
#define TURING 1  // the values of TENSOR_CORES
#define AMPERE 2
#define HOPPER 3

// Takes the innermost coordinate off a flat index.
INLINE Index peel(Index* index, Index length) {
    const Index whole = *index;
    *index = (Unsigned)whole / (Unsigned)length;
    return whole - *index * length;
}

// Where the element at a flat index lies.
INLINE Index offset_of(Index index, int rank, const Index* shape, const Index* strides) {
    Index offset = 0;
    UNROLLED for (int axis = rank - 1; axis >= 0; axis--)
        offset += (axis ? peel(&index, shape[axis]) : index) * strides[axis];
    return offset;
}

// What C does not spell as NumPy means it. NaN passes through, and an integer divided by zero gives zero.
#define SMALLER(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))
#define LARGER(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define IS_MINUS_ONE(b) (b < 0 && b == -1)
#define ROUNDS_UP(rest, b) (rest != 0 && (rest < 0) != (b < 0))
#define WHOLE_TRUNC_DIVIDE(a, b) (b == 0 ? 0 : IS_MINUS_ONE(b) ? -(ulong)a : a / b)
#define WHOLE_FMOD(a, b) (b == 0 || IS_MINUS_ONE(b) ? 0 : a % b)
#define WHOLE_REMAINDER(a, b) (WHOLE_FMOD(a, b) + (ROUNDS_UP(WHOLE_FMOD(a, b), b) ? b : 0))
#define WHOLE_FLOOR_DIVIDE(a, b) (WHOLE_TRUNC_DIVIDE(a, b) - ROUNDS_UP(WHOLE_FMOD(a, b), b))
#define REAL_REMAINDER(a, b) (fmod(a, b) == 0 ? copysign(a - a, b) : fmod(a, b) + (ROUNDS_UP(fmod(a, b), b) ? b : 0))
#define REAL_FLOOR_DIVIDE(a, b) (b == 0 ? a / b : floor((a - fmod(a, b)) / b + 0.5f) - ROUNDS_UP(fmod(a, b), b))

INLINE ulong whole_power(ulong base, ulong exponent, bool is_negative) {
    if (is_negative) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
    ulong result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1) result *= base;
    return result;
}

// The driver's erfc is several times as long, which shows in a product's post-ops. The fit is that of vmath.pxd.
INLINE float quick_erfc(float x) {
    const float t = fabs(x);
    float p = ((-3.91726207e-05f * t + 0.000397309603f) * t - 0.00134302268f) * t - 0.000995744718f;
    p = (((p * t + 0.0284290072f) * t - 0.148552373f) * t - 0.918403566f) * t - 1.6279093f;
    const float tail = exp2(p * t);
    return x < 0 ? 2 - tail : tail;
}

INLINE float from_float16(ushort bits) { return vload_half(0, (const half*)&bits); }
INLINE float from_bfloat16(ushort bits) { return as_float((uint)bits << 16); }

INLINE ushort to_float16(float x) {
    ushort bits;
    vstore_half_rte(x, 0, (half*)&bits);
    return bits;
}

INLINE ushort to_bfloat16(float x) {
    return x != x ? 0x7fc0 : (as_uint(x) + 0x7fff + (as_uint(x) >> 16 & 1)) >> 16;
}

#include "narrow.cl"
