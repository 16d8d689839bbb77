"""The one vector vocabulary that kernels are written in. Each tier's header spells it."""
from libc.stdint cimport int32_t, uint8_t, uint16_t

from ..runtime.kernel cimport Int, Unrolled


cdef extern from "simd.h" nogil:
    enum:
        LANES
        HAS_INT8_DOTS  # whether dot8 has an instruction, or must widen its bytes

    # Declared as scalars so that + - * / on vf, and & | ^ on vi, pass straight to the compiler's vector types.
    ctypedef float vf
    ctypedef int vi
    ctypedef int vmask

    vf load(const float*)
    void store(float*, vf)
    vf load_first(const float*, Int count)  # 0 <= count <= LANES; the other lanes are 0, and their memory untouched
    void store_first(float*, vf, Int count)
    vf splat(float)
    vi splat_int(int32_t)
    vf in_register(vf)  # keeps the compiler from loading a value again for each use
    const void* opaque(const void*)  # hides where a pointer came from, so no loop unrolls by it
    void prefetch(const void*)  # into L2
    void prefetch_near(const void*)  # into L1

    vf madd(vf a, vf b, vf c)  # a * b + c
    vf accumulate(vf a, vf b, vf c)  # the same, where c is a running sum that should keep its register
    vf accumulate_splat(vf a, vf b, vf c)  # and where a's lanes are all the same
    vf larger(vf a, vf b)  # NaN if b is; unspecified if only a is
    vf smaller(vf a, vf b)
    vf larger_magnitude(vf a, vf b)  # of |a| and |b|; unspecified with NaN
    vf square_root(vf)
    vf round_even(vf)
    vf round_down(vf)
    vf times_power_of_two(vf x, vf n)  # n is whole and within 250 of 0
    float lane_sum(vf)
    float lane_max(vf)  # unspecified with NaN

    vmask first_lanes(Int count)
    vmask is_less(vf, vf)
    vmask is_at_most(vf, vf)
    vmask is_equal(vf, vf)
    vmask is_unequal(vf, vf)
    vf choose(vmask, vf if_true, vf if_false)
    bint any_lane(vmask)
    int lane_bits(vmask)  # lane 0 is the lowest
    int lowest_bit(Int)  # of those that are set; there must be one

    vf zip_low(vf a, vf b)  # a0 b0 a1 b1 ...
    vf zip_high(vf a, vf b)
    vf zip_low_in_round(vf a, vf b, int round)  # any shuffles whose rounds, from 0, together do what those of zips do
    vf zip_high_in_round(vf a, vf b, int round)

    vi as_bits(vf)
    vf from_bits(vi)
    vf to_float(vi)
    vi round_to_int(vf)
    vi truncate_to_int(vf)
    vi shift_left(vi, int)
    vi shift_right(vi, int)  # fills with zeros
    vi add32(vi, vi)
    vi subtract32(vi, vi)
    vi add16(vi, vi)
    vi subtract16(vi, vi)
    vi shift_left16(vi, int)
    # c + the two products of each lane's int16 halves, modulo 2**32. The bits travel as vf, as the tile's sums do.
    vf dot16(vf a, vf b, vf c)
    vi pack_shorts(vi a, vi b)  # a's lanes then b's, as int16; they must fit

    vi load_bytes(const uint8_t*)  # widened with zeros
    void store_low_bytes(uint8_t*, vi)
    vi load_first_bytes(const uint8_t*, Int count)
    void store_first_bytes(uint8_t*, vi, Int count)
    void copy_few_bytes(void* target, const void* source, Int count)  # at most a vector's
    vi multiply32(vi, vi)
    vi dot8(vi a, vi b, vi c)  # c + the four products of a's uint8 and b's int8 in each lane, modulo 2**32
    vi small_dot8(vi a, vi b, vi c)  # likewise, and sometimes faster, if a's bytes are under 128
    vi byte_pairs(vi a, vi b)  # the two products of a's uint8 and b's int8 in each int16; their sum must fit
    vi add_shorts(vi x, vi c)  # c + the two int16 in each lane

    vi load_halves(const uint16_t*)  # widened with zeros
    void store_low_halves(uint16_t*, vi)
    vf load_float16(const uint16_t*)
    void store_float16(uint16_t*, vf)


cdef inline vf zeros() noexcept nogil:
    return splat(0)


cdef inline vf load_upto(const float* source, Int count) noexcept nogil:
    """The first `count` floats, or a whole vector if there are more."""
    return load(source) if count >= LANES else load_first(source, count)


cdef inline void store_upto(float* target, vf x, Int count) noexcept nogil:
    if count >= LANES:
        store(target, x)
    else:
        store_first(target, x, count)


cdef inline vf load_padded(const float* source, Int count, vf fill) noexcept nogil:
    """As `load_upto`, with `fill` in the missing lanes."""
    return load(source) if count >= LANES else choose(first_lanes(count), load_first(source, count), fill)


cdef inline vi load_bytes_upto(const uint8_t* source, Int count) noexcept nogil:
    return load_bytes(source) if count >= LANES else load_first_bytes(source, count)


cdef inline void store_bytes_upto(uint8_t* target, vi x, Int count) noexcept nogil:
    if count >= LANES:
        store_low_bytes(target, x)
    else:
        store_first_bytes(target, x, count)


cdef inline vf load_bfloat16(const uint16_t* source) noexcept nogil:
    return from_bits(shift_left(load_halves(source), 16))


cdef inline void transpose(vf* square) noexcept nogil:
    """Transpose LANES vectors in place: each round of zips moves one bit from the row index to the lane index."""
    cdef vf zipped[LANES]
    cdef Unrolled i, round
    for round in range(4 if LANES == 16 else 3 if LANES == 8 else 2):
        for i in range(LANES // 2):
            zipped[2 * i] = zip_low_in_round(square[i], square[i + LANES // 2], round)
            zipped[2 * i + 1] = zip_high_in_round(square[i], square[i + LANES // 2], round)
        for i in range(LANES):
            square[i] = zipped[i]


cdef enum _Fold:
    _SUM
    _MAXIMUM
    _INTEGER_SUM


cdef inline vf lane_sums(vf* vectors) noexcept nogil:
    """The sum of each of LANES vectors, one to a lane: much cheaper than summing each alone. Spoils `vectors`."""
    return _fold_lanes(vectors, _SUM)


cdef inline vf lane_maxima(vf* vectors) noexcept nogil:
    return _fold_lanes(vectors, _MAXIMUM)


cdef inline vi lane_totals(vf* vectors) noexcept nogil:
    """As `lane_sums`, for vectors that hold the bits of integers."""
    return as_bits(_fold_lanes(vectors, _INTEGER_SUM))


cdef inline vf _fold_lanes(vf* vectors, _Fold fold) noexcept nogil:
    cdef vf low, high
    cdef Unrolled i, halving
    cdef int half
    for halving in range(4 if LANES == 16 else 3 if LANES == 8 else 2):
        half = LANES >> (halving + 1)
        for i in range(LANES // 2):
            if i < half:
                low = zip_low_in_round(vectors[i], vectors[i + half], halving)
                high = zip_high_in_round(vectors[i], vectors[i + half], halving)
                if fold == _INTEGER_SUM:
                    vectors[i] = from_bits(add32(as_bits(low), as_bits(high)))
                else:
                    vectors[i] = larger(low, high) if fold == _MAXIMUM else low + high
    return vectors[0]


cdef inline void copy_floats(float* target, const float* source, Int count) noexcept nogil:
    """For short runs, where a call to memcpy would cost more than the copy."""
    while count > LANES:
        store(target, in_register(load(source)))
        target, source, count = target + LANES, source + LANES, count - LANES
    store_upto(target, load_upto(source, count), count)


cdef inline void fill_floats(float* target, vf x, Int count) noexcept nogil:
    while count > LANES:
        store(target, in_register(x))
        target, count = target + LANES, count - LANES
    store_upto(target, x, count)


cdef inline void copy_bytes(char* target, const char* source, Int count) noexcept nogil:
    while count >= 4 * LANES:
        store(<float*>target, in_register(load(<const float*>source)))
        target, source, count = target + 4 * LANES, source + 4 * LANES, count - 4 * LANES
    if count:
        copy_few_bytes(target, source, count)
