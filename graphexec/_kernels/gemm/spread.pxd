from ..runtime.kernel cimport Int
from ..simd.simd cimport LANES, lane_sums, load_upto, madd, vf, zeros
from ..simd.vmath cimport abs

cpdef enum Shortcut:
    NO_SHORTCUT
    PAIRING
    TRANSFORMING

cdef enum:
    # Nine terms or more. The weights that they meet cannot all be small by chance.
    LEAST_ROW_SPREAD = 3


cdef struct RowNorms:  # of a row in each lane
    vf magnitude  # L1
    vf energy  # L2, squared


cdef vf column_norms(const float* columns, Int depth, vf* peak) noexcept nogil
cdef float spread_for_panel(const float* panel, Int depth, const float* sizes, Shortcut shortcut) noexcept nogil


cdef inline RowNorms row_norms(
    const float* rows, Int stride, Int count, Int depth, const float* least, const float* most
) noexcept nogil:
    """Of up to LANES rows. Magnitudes weigh elements by `least`, and energies by `most`, unless that is NULL."""
    cdef vf magnitudes[LANES]
    cdef vf energies[LANES]
    cdef vf magnitude[2]
    cdef vf energy[2]
    cdef Int row, k
    for row in range(count):
        magnitude[0] = magnitude[1] = energy[0] = energy[1] = zeros()
        k = 0
        while k + 2 * LANES <= depth:
            _add_norms(&magnitude[0], &energy[0], rows, least, most, k, LANES)
            _add_norms(&magnitude[1], &energy[1], rows, least, most, k + LANES, LANES)
            k += 2 * LANES
        while k < depth:
            _add_norms(&magnitude[0], &energy[0], rows, least, most, k, depth - k)
            k += LANES
        magnitudes[row] = magnitude[0] + magnitude[1]
        energies[row] = energy[0] + energy[1]
        rows += stride
    for row in range(count, LANES):
        magnitudes[row] = energies[row] = zeros()
    return RowNorms(lane_sums(magnitudes), lane_sums(energies))


cdef inline void _add_norms(
    vf* magnitude, vf* energy, const float* row, const float* least, const float* most, Int k, Int count
) noexcept nogil:
    cdef vf x = abs(load_upto(row + k, count))
    magnitude[0] = madd(x, load_upto(least + k, count), magnitude[0]) if least else magnitude[0] + x
    if most:
        x = x * load_upto(most + k, count)
    energy[0] = madd(x, x, energy[0])
