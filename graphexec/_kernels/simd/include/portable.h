/* Four lanes in the compiler's own vector types, for any CPU. */
#include <math.h>
enum { LANES = 4, REGISTERS = 16, VECTORS = 2, PLAIN_ROWS = 4, SCALED_ROWS = 4 };
typedef float vf __attribute__((vector_size(16)));
typedef int32_t vi __attribute__((vector_size(16)));
typedef uint32_t vu __attribute__((vector_size(16)));
typedef vi vmask;
#define EACH_LANE(f, x) ((vf){f(x[0]), f(x[1]), f(x[2]), f(x[3])})

OP vf splat(float x) { return (vf){x, x, x, x}; }
OP vi splat_int(int32_t x) { return (vi){x, x, x, x}; }
OP vmask first_lanes(int64_t n) { return (vi){0, 1, 2, 3} < splat_int(n); }
OP vf load_first(const float *p, int64_t n) { vf x = {0}; memcpy(&x, p, n * 4); return x; }
OP void store_first(float *p, vf x, int64_t n) { memcpy(p, &x, n * 4); }
OP vf in_register(vf x) { return x; }

OP vmask is_less(vf a, vf b) { return a < b; }
OP vmask is_at_most(vf a, vf b) { return a <= b; }
OP vmask is_equal(vf a, vf b) { return a == b; }
OP vmask is_unequal(vf a, vf b) { return a != b; }
OP vf choose(vmask m, vf a, vf b) { return (vf)((m & (vi)a) | (~m & (vi)b)); }
OP int lane_bits(vmask m) { return (m[0] & 1) | (m[1] & 2) | (m[2] & 4) | (m[3] & 8); }

OP vf madd(vf a, vf b, vf c) { return a * b + c; }
OP vf accumulate(vf a, vf b, vf c) { return a * b + c; }
OP vf larger(vf a, vf b) { return choose(a > b, a, b); }
OP vf smaller(vf a, vf b) { return choose(a < b, a, b); }
OP vf larger_magnitude(vf a, vf b) { return larger((vf)((vi)a & INT32_MAX), (vf)((vi)b & INT32_MAX)); }
OP vf square_root(vf x) { return EACH_LANE(sqrtf, x); }
OP vf round_even(vf x) { return EACH_LANE(rintf, x); }
OP vf round_down(vf x) { return EACH_LANE(floorf, x); }
OP vi round_to_int(vf x) { return __builtin_convertvector(round_even(x), vi); }
OP vf times_power_of_two(vf x, vf n) {
    vi whole = __builtin_convertvector(n, vi), half = whole >> 1;
    return x * (vf)((vu)(half + 127) << 23) * (vf)((vu)(whole - half + 127) << 23);
}
OP float lane_sum(vf x) { return (x[0] + x[2]) + (x[1] + x[3]); }
OP float lane_max(vf x) { x = larger(x, (vf){x[2], x[3], x[0], x[1]}); return x[0] > x[1] ? x[0] : x[1]; }

OP vf zip_low(vf a, vf b) { return (vf){a[0], b[0], a[1], b[1]}; }
OP vf zip_high(vf a, vf b) { return (vf){a[2], b[2], a[3], b[3]}; }

OP vi load_bytes(const uint8_t *p) { return (vi){p[0], p[1], p[2], p[3]}; }
OP void store_low_bytes(uint8_t *p, vi x) { p[0] = x[0], p[1] = x[1], p[2] = x[2], p[3] = x[3]; }
OP void copy_few_bytes(void *to, const void *from, int64_t n) { memcpy(to, from, n); }
OP vi pair_products(vi a, vi b) { return ((vi)((vu)a << 16) >> 16) * ((vi)((vu)b << 16) >> 16) + (a >> 16) * (b >> 16); }

typedef int16_t short_lanes __attribute__((vector_size(16)));
OP vi load_halves(const uint16_t *p) { return (vi){p[0], p[1], p[2], p[3]}; }
/* Not every compiler has _Float16 on x86-64, so these two move the bits themselves. */
OP vf load_float16(const uint16_t *p) {
    vu bits = (vu)load_halves(p), rest = bits & 0x7fff;
    vf subnormal = __builtin_convertvector((vi)rest, vf) * 0x1p-24f, normal = (vf)((rest << 13) + 0x38000000);
    vf size = choose(rest < 0x400, subnormal, choose(rest < 0x7c00, normal, (vf)(rest << 13 | 0x7f800000)));
    return (vf)((vu)size | (bits & 0x8000) << 16);
}
OP void store_float16(uint16_t *p, vf x) {
    vu rest = (vu)x & 0x7fffffff;
    vu subnormal = (vu)((vf)rest + 0.5f) - 0x3f000000, normal = (rest - 0x38000000 + 0xfff + (rest >> 13 & 1)) >> 13;
    vu huge = 0x7c00 | ((vu)(rest > 0x7f800000) & 0x200);
    vu bits = (vu)choose(rest < 0x38800000, (vf)subnormal, choose(rest < 0x47800000, (vf)normal, (vf)huge));
    bits |= (vu)x >> 16 & 0x8000;
    p[0] = bits[0], p[1] = bits[1], p[2] = bits[2], p[3] = bits[3];
}
OP vi pack_shorts(vi a, vi b) { return (vi)(short_lanes){a[0], a[1], a[2], a[3], b[0], b[1], b[2], b[3]}; }
OP vi low_shorts(vi x) { return (vi)((vu)x << 16) >> 16; }
OP vf dot16(vf a, vf b, vf c) {
    return (vf)((vu)c + (vu)(low_shorts((vi)a) * low_shorts((vi)b)) + (vu)(((vi)a >> 16) * ((vi)b >> 16)));
}
