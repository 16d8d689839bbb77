"""Inverse circular functions on vectors. The polynomials are minimax fits; ops/formulas.py states each error."""
from .simd cimport choose, is_less, madd, splat, square_root, vf, vmask, zeros
from .vmath cimport abs, horner, with_sign_of


cdef struct _Angle:  # a sum, whose small part is added last so that it rounds once
    vf main
    vf rest


cdef inline vf _short_of(float quarter_turns, _Angle angle) noexcept nogil:
    """quarter_turns * pi / 2 - angle. Pi is in two parts, so that the first difference is often exact."""
    cdef float high = 1.5, low = 0.0707963268
    return (splat(quarter_turns * high) - angle.main) + (splat(quarter_turns * low) - angle.rest)


cdef inline _Angle _arc(vf x, vmask is_steep) noexcept nogil:
    """arcsin(x), or where it is steep, arccos(|x|), which is 2 * arcsin(sqrt((1 - |x|) / 2))."""
    cdef vf s = choose(is_steep, madd(abs(x), splat(-0.5), splat(0.5)), x * x)
    cdef vf p = horner(s, madd(splat(0.0422185462), s, splat(0.0241476118)), 0.0454770971, 0.0749524178, 0.166667539)
    x = choose(is_steep, splat(2) * square_root(s), x)
    return _Angle(x, p * s * x)


cdef inline vf arcsin(vf x) noexcept nogil:
    cdef vmask is_steep = is_less(splat(0.5), abs(x))
    cdef _Angle arc = _arc(abs(x), is_steep)
    return with_sign_of(choose(is_steep, _short_of(1, arc), arc.main + arc.rest), x)


cdef inline vf arccos(vf x) noexcept nogil:
    cdef vmask is_steep = is_less(splat(0.5), abs(x))
    cdef _Angle arc = _arc(x, is_steep)
    return choose(is_steep, choose(is_less(x, zeros()), _short_of(2, arc), arc.main + arc.rest), _short_of(1, arc))


cdef inline vf arctan(vf x) noexcept nogil:
    cdef vmask is_large = is_less(splat(1), abs(x))
    cdef vf t = choose(is_large, splat(1) / abs(x), abs(x)), s = t * t
    cdef vf p = madd(madd(splat(-0.00182718469), s, splat(0.0110643152)), s, splat(-0.0314554694))
    p = horner(s, horner(s, p, 0.0582343204, -0.0841944598, 0.109575719), -0.142652446, 0.199986386, -0.333333019)
    cdef _Angle arc = _Angle(t, p * s * t)
    return with_sign_of(choose(is_large, _short_of(1, arc), arc.main + arc.rest), x)
