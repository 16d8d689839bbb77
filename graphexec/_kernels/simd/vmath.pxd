"""Elementary functions on vectors. The polynomials are minimax fits; ops/formulas.py states each function's error."""
from libc.math cimport INFINITY, NAN

from ..runtime.system cimport cos_of_any, sin_of_any
from .simd cimport (
    LANES, add32, any_lane, as_bits, choose, from_bits, is_equal, is_less, is_unequal, larger, load, madd, round_down,
    round_even, round_to_int, shift_left, shift_right, smaller, splat, splat_int, store, subtract32, times_power_of_two,
    to_float, vf, vi, zeros,
)

cdef enum:
    LIFT = 40  # 2 ** (n + LIFT) is normal wherever 2 ** n is not yet zero


cdef inline vf abs(vf x) noexcept nogil:
    return from_bits(as_bits(x) & splat_int(0x7fffffff))


cdef inline vf with_sign_of(vf magnitude, vf x) noexcept nogil:
    return from_bits(as_bits(magnitude) | (as_bits(x) ^ as_bits(abs(x))))


cdef inline vf negative(vf x) noexcept nogil:
    return from_bits(as_bits(x) ^ shift_left(splat_int(1), 31))


cdef inline vf sign(vf x) noexcept nogil:
    return choose(is_less(zeros(), abs(x)), with_sign_of(splat(1), x), x)


cdef inline vf ceil(vf x) noexcept nogil:
    return negative(round_down(negative(x)))


cdef inline vf maximum(vf a, vf b) noexcept nogil:
    return choose(is_unequal(a, a), a, larger(a, b))


cdef inline vf minimum(vf a, vf b) noexcept nogil:
    return choose(is_unequal(a, a), a, smaller(a, b))


cdef inline vf power_of_two_below(vf x) noexcept nogil:
    return from_bits(as_bits(x) & splat_int(0x7f800000))


cdef inline vf horner(vf x, vf leading, float a, float b, float c) noexcept nogil:
    """Three more terms of a polynomial, from the highest down."""
    return madd(madd(madd(leading, x, splat(a)), x, splat(b)), x, splat(c))


cdef inline vf _rounder(int lift) noexcept nogil:
    """Adding this rounds a small number to a whole n, and leaves the exponent of 2 ** (n + lift) in the lowest bits."""
    return splat((3 << 22) + 127 + lift)


cdef inline vf _power_in(vf rounded) noexcept nogil:
    return from_bits(shift_left(as_bits(rounded), 23))


cdef inline vf exp2_below_one(vf x) noexcept nogil:
    """2 ** x for x <= 0, as softmax needs it. The power is lifted out of the denormals, and the terms are lowered."""
    x = larger(splat(-160), x)
    cdef vf rounded = x + _rounder(LIFT), r = x - (rounded - _rounder(LIFT))
    cdef float drop = 1.0 / (1LL << LIFT)
    cdef vf p = madd(madd(splat(0.00132647273 * drop), r, splat(0.00967151299 * drop)), r, splat(0.0555073358 * drop))
    return horner(r, p, 0.240222424 * drop, 0.693147004 * drop, drop) * _power_in(rounded)


cdef inline vf _reduced_expm1(vf x, vf n) noexcept nogil:
    """exp(x) / 2 ** n - 1. The first part of ln 2 has few bits, so its product with n is exact."""
    cdef vf r = madd(n, splat(2.12194440e-4), madd(n, splat(-0.693359375), x))
    cdef vf p = horner(r, madd(splat(0.00138825225), r, splat(0.008366514)), 0.0416672006, 0.166665435, 0.49999997)
    return madd(p, r * r, r)


cdef inline vf exp(vf x) noexcept nogil:
    x = larger(splat(-110), smaller(splat(90), x))
    cdef vf n = round_even(x * splat(1.44269504))
    return times_power_of_two(_reduced_expm1(x, n) + splat(1), n)


cdef inline vf exp_below_one(vf x) noexcept nogil:
    """For x <= 0. Without an instruction for scaling, this takes two thirds of the time of `exp`."""
    x = larger(splat(-110), x)
    cdef vf rounded = madd(x, splat(1.44269504), _rounder(LIFT)), drop = splat(1.0 / (1LL << LIFT))
    return madd(_reduced_expm1(x, rounded - _rounder(LIFT)), drop, drop) * _power_in(rounded)


cdef inline vf expm1(vf x) noexcept nogil:
    x = larger(splat(-20), smaller(splat(90), x))
    cdef vf n = round_even(x * splat(1.44269504))
    return times_power_of_two(_reduced_expm1(x, n) + (splat(1) - times_power_of_two(splat(1), negative(n))), n)


cdef inline vf log(vf x) noexcept nogil:
    cdef vf normal = choose(is_less(x, splat(1.17549435e-38)), x * splat(8388608), x)
    # Split into 2 ** n * (1 + r), with 1 + r between sqrt(1/2) and sqrt(2).
    cdef vi shifted = add32(as_bits(normal), splat_int(0x3f800000 - 0x3f3504f3))
    cdef vf n = to_float(subtract32(shift_right(shifted, 23), splat_int(127)))
    cdef vf r = from_bits(add32(shifted & splat_int(0x7fffff), splat_int(0x3f3504f3))) - splat(1)
    n = choose(is_equal(normal, x), n, n - splat(23))
    cdef vf p = horner(r, madd(splat(-0.0763449743), r, splat(0.127615824)), -0.13160184, 0.142017573, -0.166233569)
    p = madd(horner(r, p, 0.200012267, -0.250008196, 0.333333313), r, splat(-0.5))
    p = madd(n, splat(0.693359375), madd(p, r * r, n * splat(-2.12194440e-4)) + r)
    p = choose(is_less(x, splat(INFINITY)), p, x)
    return choose(is_less(x, zeros()), splat(NAN), choose(is_equal(x, zeros()), splat(-INFINITY), p))


cdef inline vf log1p(vf x) noexcept nogil:
    cdef vf rounded = x + splat(1), correction = (x - (rounded - splat(1))) / rounded
    return log(rounded) + choose(is_equal(correction, correction), correction, zeros())


cdef inline vf tanh(vf x) noexcept nogil:
    cdef vf doubled = smaller(splat(20), abs(x + x)), rounded = madd(doubled, splat(1.44269504), _rounder(0))
    cdef vf power = _power_in(rounded)
    cdef vf grown = madd(_reduced_expm1(doubled, rounded - _rounder(0)), power, power - splat(1))
    return with_sign_of(grown / (grown + splat(2)), x)


cdef inline vf _erfc_of_magnitude(vf x) noexcept nogil:
    """The exponent is fitted up to 4.2, where the result is 3e-9, and falls ever faster beyond."""
    cdef vf t = smaller(splat(20), abs(x)), s = t * t
    # Even and odd powers apart: one long chain of multiply-adds would leave the pipes idle.
    cdef vf even = horner(s, splat(-3.91726207e-05), -0.00134302268, 0.0284290072, -0.918403566)
    cdef vf odd = horner(s, splat(0.000397309603), -0.000995744718, -0.148552373, -1.6279093)
    return exp2_below_one(madd(even, s, odd * t))


cdef inline vf erfc(vf x) noexcept nogil:
    cdef vf tail = _erfc_of_magnitude(x)
    return choose(is_less(x, zeros()), splat(2) - tail, tail)


cdef inline vf erf(vf x) noexcept nogil:
    cdef vf s = x * x, p = madd(madd(splat(-0.000611129391), s, splat(0.00501622865)), s, splat(-0.0267819576))
    cdef vf near_zero = madd(horner(s, p, 0.112822302, -0.376125336, 0.128379151), x, x)
    return choose(is_less(s, splat(0.81)), near_zero, with_sign_of(splat(1) - _erfc_of_magnitude(x), x))


cdef inline vf _sine(vf x, bint quarter_turn_on) noexcept nogil:
    cdef float lanes[LANES]
    cdef int lane
    cdef vf phase = splat(0.5 if quarter_turn_on else 0)
    cdef vf half_turns = round_even(madd(x, splat(0.318309886), phase)), n = phase - half_turns
    # Pi in four parts, whose products with n are exact up to 4096 half turns.
    cdef vf r = madd(n, splat(0.0009675025939941406), madd(n, splat(3.140625), x))
    r = madd(n, splat(5.126688136514179e-12), madd(n, splat(1.5099067240953445e-07), r))
    cdef vf s = r * r
    r = madd(horner(s, splat(2.60835986e-06), -0.000198108755, 0.0083330851, -0.166666597) * s, r, r)
    r = from_bits(as_bits(r) ^ shift_left(round_to_int(half_turns), 31))
    if not any_lane(is_less(splat(12000), abs(x))):
        return r
    store(lanes, x)
    for lane in range(LANES):
        lanes[lane] = <float>(cos_of_any(lanes[lane]) if quarter_turn_on else sin_of_any(lanes[lane]))
    return choose(is_less(splat(12000), abs(x)), load(lanes), r)


cdef inline vf sin(vf x) noexcept nogil:
    return _sine(x, False)


cdef inline vf cos(vf x) noexcept nogil:
    return _sine(x, True)
