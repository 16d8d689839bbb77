/* Intel AMX: eight tile registers of 16 rows of 64 bytes. Their numbers must be literals.
   GCC 12's own intrinsics do not declare the memory that they read. */
enum { HAS_AMX = 1 };

/* Another library may have left the thread's registers in another shape. Asking is cheaper than setting. */
OP void matrices_begin(void) {
    const vi wanted = {1, 0, 0, 0, 0x400040, 0x400040, 0x400040, 0x400040, 0, 0, 0, 0, 0x10101010, 0x10101010, 0, 0};
    vi found;
    __asm__ volatile("sttilecfg %0" : "=m"(found));
    if (_mm512_cmpneq_epi32_mask((__m512i)found, (__m512i)wanted)) __asm__ volatile("ldtilecfg %0" : : "m"(wanted));
}

#define MATRIX_MEMORY(text, p, stride) __asm__ volatile(text : : "r"(p), "r"((int64_t)(stride)) : "memory")
#define matrix_zero(m) __asm__ volatile("tilezero %%tmm" #m : :)
#define matrix_load(m, p, stride) MATRIX_MEMORY("tileloadd (%0,%1,1),%%tmm" #m, p, stride)
#define matrix_stream(m, p, stride) MATRIX_MEMORY("tileloaddt1 (%0,%1,1),%%tmm" #m, p, stride)
#define matrix_store(m, p, stride) MATRIX_MEMORY("tilestored %%tmm" #m ",(%0,%1,1)", p, stride)

#define MATRIX_DOT(name, c, a, b) __asm__ volatile(name " %%tmm" #b ",%%tmm" #a ",%%tmm" #c : :)
#define matrix_dot_bfloat16(c, a, b) MATRIX_DOT("tdpbf16ps", c, a, b)
#define matrix_dot_ss(c, a, b) MATRIX_DOT("tdpbssd", c, a, b)
#define matrix_dot_su(c, a, b) MATRIX_DOT("tdpbsud", c, a, b)
#define matrix_dot_us(c, a, b) MATRIX_DOT("tdpbusd", c, a, b)
#define matrix_dot_uu(c, a, b) MATRIX_DOT("tdpbuud", c, a, b)
