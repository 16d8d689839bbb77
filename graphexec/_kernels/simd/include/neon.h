/* AArch64's NEON; the dot-product and 8-bit matrix extensions where the build enables them. */
#include <arm_neon.h>
enum { LANES = 4, REGISTERS = 32, VECTORS = 3, PLAIN_ROWS = 8, SCALED_ROWS = 4 };
typedef float vf __attribute__((vector_size(16)));
typedef int32_t vi __attribute__((vector_size(16)));
typedef uint32x4_t vmask;

OP vf splat(float x) { return vdupq_n_f32(x); }
OP vi splat_int(int32_t x) { return vdupq_n_s32(x); }
OP vmask first_lanes(int64_t n) { return vcltq_s32((vi){0, 1, 2, 3}, splat_int(n)); }
OP vf load_first(const float *p, int64_t n) {
    return (vf){n > 0 ? p[0] : 0, n > 1 ? p[1] : 0, n > 2 ? p[2] : 0, n > 3 ? p[3] : 0};
}
OP void store_first(float *p, vf x, int64_t n) {
    if (n > 0) p[0] = x[0];
    if (n > 1) p[1] = x[1];
    if (n > 2) p[2] = x[2];
    if (n > 3) p[3] = x[3];
}
OP vf in_register(vf x) { __asm__("" : "+w"(x)); return x; }

OP vf madd(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }
/* madd, tied to its accumulator: left to choose, GCC shuffles a tile's registers and spills them. */
OP vf accumulate(vf a, vf b, vf c) { __asm__("fmla %0.4s,%1.4s,%2.4s" : "+w"(c) : "w"(a), "w"(b)); return c; }
#define accumulate_splat accumulate_by_lane
OP vf accumulate_by_lane(vf a, vf b, vf c) { __asm__("fmla %0.4s,%2.4s,%1.s[0]" : "+w"(c) : "w"(a[0]), "w"(b)); return c; }
OP vf larger(vf a, vf b) { return vmaxq_f32(a, b); }
OP vf smaller(vf a, vf b) { return vminq_f32(a, b); }
OP vf larger_magnitude(vf a, vf b) { return larger(vabsq_f32(a), vabsq_f32(b)); }
OP vf square_root(vf x) { return vsqrtq_f32(x); }
OP vf round_even(vf x) { return vrndnq_f32(x); }
OP vf round_down(vf x) { return vrndmq_f32(x); }
OP vi round_to_int(vf x) { return vcvtnq_s32_f32(x); }
OP vf times_power_of_two(vf x, vf n) {
    vi whole = round_to_int(n), half = whole >> 1;
    return x * (vf)vshlq_n_s32(half + 127, 23) * (vf)vshlq_n_s32(whole - half + 127, 23);
}
OP float lane_sum(vf x) { return vaddvq_f32(x); }
OP float lane_max(vf x) { return vmaxvq_f32(x); }

OP vmask is_less(vf a, vf b) { return vcltq_f32(a, b); }
OP vmask is_at_most(vf a, vf b) { return vcleq_f32(a, b); }
OP vmask is_equal(vf a, vf b) { return vceqq_f32(a, b); }
OP vmask is_unequal(vf a, vf b) { return ~vceqq_f32(a, b); }
OP vf choose(vmask m, vf a, vf b) { return vbslq_f32(m, a, b); }
OP int lane_bits(vmask m) { return vaddvq_u32(m & (vmask){1, 2, 4, 8}); }

OP vf zip_low(vf a, vf b) { return vzip1q_f32(a, b); }
OP vf zip_high(vf a, vf b) { return vzip2q_f32(a, b); }

OP vi load_bytes(const uint8_t *p) {
    uint32_t four;
    memcpy(&four, p, 4);
    return (vi)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(four))));
}
OP void store_low_bytes(uint8_t *p, vi x) {
    uint32_t four = vget_lane_u32((uint32x2_t)vqtbl1_u8((uint8x16_t)x, vcreate_u8(0x0c080400)), 0);
    memcpy(p, &four, 4);
}
OP void copy_few_bytes(void *to, const void *from, int64_t n) { memcpy(to, from, n); }
OP vi pair_products(vi a, vi b) {
    int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
}
#ifdef __ARM_FEATURE_DOTPROD
#define HAS_SIGNED_DOT8
OP vi signed_dot8(vi a, vi b, vi c) { return vdotq_s32(c, (int8x16_t)b, (int8x16_t)a); }
#endif
#ifdef __ARM_FEATURE_MATMUL_INT8
#define HAS_DOT8
OP vi dot8(vi a, vi b, vi c) { return vusdotq_s32(c, (uint8x16_t)a, (int8x16_t)b); }
#endif

OP vi load_halves(const uint16_t *p) { return (vi)vmovl_u16(vld1_u16(p)); }
OP vf load_float16(const uint16_t *p) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p))); }
OP void store_float16(uint16_t *p, vf x) { vst1_u16(p, vreinterpret_u16_f16(vcvt_f16_f32(x))); }
OP vi pack_shorts(vi a, vi b) { return (vi)vuzp1q_s16((int16x8_t)a, (int16x8_t)b); }
OP vf dot16(vf a, vf b, vf c) { return (vf)vaddq_u32((uint32x4_t)c, (uint32x4_t)pair_products((vi)a, (vi)b)); }
