"""Copies a matrix between any two layouts."""
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from .kernel cimport Unrolled, ceil_div
from .simd cimport LANES, copy_floats, fill_floats, load_upto, splat, store_upto, transpose, vf, zeros

ctypedef fused Element:
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef inline void transpose_square(Matrix target, Matrix source, Int rows, Int columns) noexcept nogil:
    """At most LANES by LANES words, whose columns are contiguous in `source` and rows in `target`."""
    cdef vf square[LANES]
    cdef Unrolled i
    for i in range(LANES):
        square[i] = load_upto(<float*>(source.data + i * source.column_stride), rows) if i < columns else zeros()
    transpose(square)
    for i in range(LANES):
        if i < rows:
            store_upto(<float*>(target.data + i * target.row_stride), square[i], columns)


cdef inline Matrix corner(const Matrix* matrix, Int row, Int column) noexcept nogil:
    cdef char* data = matrix.data + row * matrix.row_stride + column * matrix.column_stride
    return Matrix(data, matrix.row_stride, matrix.column_stride)


cdef inline void interleave(Element* target, const Element* source, Int stride, Int rows, Int columns) noexcept nogil:
    """With `columns` a small constant, the compiler makes this a few shuffles."""
    cdef Int row, column
    for row in range(rows):
        for column in range(columns):
            target[row * columns + column] = source[column * stride + row]


cdef inline bint interleave_planes(Element* data, Matrix target, Matrix source, Int rows, Int columns) noexcept nogil:
    """Copy to `data`, the target's, and return True, if this is a transpose of a few planes."""
    cdef Int stride = source.column_stride // <Int>sizeof(Element)
    cdef bint transposes = target.column_stride == source.row_stride == sizeof(Element)
    if not (transposes and 2 <= columns <= 4 and target.row_stride == columns * target.column_stride):
        return False
    if columns == 2:
        interleave(data, <Element*>source.data, stride, rows, 2)
    elif columns == 3:
        interleave(data, <Element*>source.data, stride, rows, 3)
    else:
        interleave(data, <Element*>source.data, stride, rows, 4)
    return True


cdef void transpose_words(const Matrix* target, const Matrix* source, Int rows, Int columns) noexcept nogil:
    cdef Int i, j, row, column
    if interleave_planes(<uint32_t*>target.data, target[0], source[0], rows, columns):
        return
    for j in range(ceil_div(columns, LANES)):
        for i in range(ceil_div(rows, LANES)):
            row, column = i * LANES, j * LANES
            if rows - row >= LANES and columns - column >= LANES:
                transpose_square(corner(target, row, column), corner(source, row, column), LANES, LANES)
            else:
                transpose_square(corner(target, row, column), corner(source, row, column), rows - row, columns - column)


cdef void copy_elements(Element* unused, Matrix target, Matrix source, Int rows, Int columns) noexcept nogil:
    cdef Int row, column
    cdef Element element
    for row in range(rows):
        if target.column_stride == sizeof(Element) and source.column_stride == sizeof(Element):
            memcpy(corner(&target, row, 0).data, corner(&source, row, 0).data, columns * sizeof(Element))
        elif target.column_stride == sizeof(Element) and source.column_stride == 0:
            element = (<Element*>corner(&source, row, 0).data)[0]
            for column in range(columns):
                (<Element*>corner(&target, row, 0).data)[column] = element
        else:
            for column in range(columns):
                (<Element*>corner(&target, row, column).data)[0] = (<Element*>corner(&source, row, column).data)[0]


cdef void copy_matrix(const Matrix* target, const Matrix* source, Int rows, Int columns, Int itemsize) noexcept nogil:
    cdef Matrix to = target[0], origin = source[0]
    cdef Int row
    if columns == 0:
        return
    if itemsize == 4 and to.column_stride == 4 and origin.column_stride == 4:
        for row in range(rows):
            copy_floats(<float*>corner(&to, row, 0).data, <float*>corner(&origin, row, 0).data, columns)
    elif itemsize == 4 and to.column_stride == 4 and origin.column_stride == 0:
        for row in range(rows):
            fill_floats(<float*>corner(&to, row, 0).data, splat((<float*>corner(&origin, row, 0).data)[0]), columns)
    elif itemsize == 4 and to.column_stride == 4 and origin.row_stride == 4 and rows > 1:
        transpose_words(target, source, rows, columns)
    elif itemsize == 1:
        if not interleave_planes(<uint8_t*>to.data, to, origin, rows, columns):
            copy_elements(<uint8_t*>NULL, to, origin, rows, columns)
    elif itemsize == 2:
        copy_elements(<uint16_t*>NULL, to, origin, rows, columns)
    elif itemsize == 4:
        copy_elements(<uint32_t*>NULL, to, origin, rows, columns)
    else:
        copy_elements(<uint64_t*>NULL, to, origin, rows, columns)
