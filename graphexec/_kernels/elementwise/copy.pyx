"""Copies a matrix between any two layouts."""
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from ..runtime.kernel cimport Unrolled
from ..simd.simd cimport (
    LANES, as_bits, copy_bytes, copy_few_bytes, fill_floats, from_bits, load_bytes_upto, load_halves, load_upto,
    splat_int, store_bytes_upto, store_low_halves, store_upto, transpose, vf, zeros,
)

cdef enum:
    FAR_APART = 8192  # bytes

ctypedef fused Element:
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef inline Matrix corner(Matrix matrix, Int row, Int column) noexcept nogil:
    cdef char* data = matrix.data + row * matrix.row_stride + column * matrix.column_stride
    return Matrix(data, matrix.row_stride, matrix.column_stride)


cdef inline Matrix turned(Matrix matrix) noexcept nogil:
    return Matrix(matrix.data, matrix.column_stride, matrix.row_stride)


cdef inline vf load_lanes(const char* source, Int count, Int itemsize) noexcept nogil:
    """The bits of one element in each lane."""
    cdef uint16_t some[LANES]
    if itemsize == 2 and count < LANES:
        copy_few_bytes(some, source, 2 * count)
        source = <char*>some
    if itemsize == 4:
        return load_upto(<float*>source, count)
    return from_bits(load_halves(<uint16_t*>source) if itemsize == 2 else load_bytes_upto(<uint8_t*>source, count))


cdef inline void store_lanes(char* target, vf x, Int count, Int itemsize) noexcept nogil:
    cdef uint16_t some[LANES]
    if itemsize == 4:
        store_upto(<float*>target, x, count)
    elif itemsize == 1:
        store_bytes_upto(<uint8_t*>target, as_bits(x), count)
    elif count >= LANES:
        store_low_halves(<uint16_t*>target, as_bits(x))
    else:
        store_low_halves(some, as_bits(x))
        copy_few_bytes(target, some, 2 * count)


cdef inline void transpose_square(Matrix target, Matrix source, Int rows, Int columns, Int itemsize) noexcept nogil:
    """At most LANES by LANES elements, whose columns are contiguous in `source` and rows in `target`."""
    cdef vf square[LANES]
    cdef Unrolled i
    for i in range(LANES):
        square[i] = load_lanes(source.data + i * source.column_stride, rows, itemsize) if i < columns else zeros()
    transpose(square)
    for i in range(LANES):
        if i < rows:
            store_lanes(target.data + i * target.row_stride, square[i], columns, itemsize)


cdef inline void interleave(
    Element* woven, Element* planes, Int stride, Int length, Int count, bint backwards
) noexcept nogil:
    """With `count` a small constant, the compiler makes this a few shuffles."""
    cdef Int at, plane
    for at in range(length):
        for plane in range(count):
            if backwards:
                planes[plane * stride + at] = woven[at * count + plane]
            else:
                woven[at * count + plane] = planes[plane * stride + at]


cdef inline void interleave_few(
    Element* woven, Element* planes, Int stride, Int length, Int count, bint backwards
) noexcept nogil:
    stride //= <Int>sizeof(Element)
    if count == 2:
        interleave(woven, planes, stride, length, 2, backwards)
    elif count == 3:
        interleave(woven, planes, stride, length, 3, backwards)
    elif count == 4 or backwards:
        interleave(woven, planes, stride, length, 4, backwards)
    else:
        interleave(woven, planes, stride, length, 8, backwards)


cdef void transpose_squares(
    Element* unused, const Matrix* to, const Matrix* origin, Int rows, Int columns
) noexcept nogil:
    cdef Matrix target = to[0], source = origin[0], into, block
    # Stores suffer more than loads from going to many lines by turns, unless the loads are pages apart.
    cdef bint follows_source = source.column_stride > max(target.row_stride, <Int>FAR_APART)
    cdef Int row, column, outer, inner
    for outer from 0 <= outer < (columns if follows_source else rows) by LANES:
        for inner from 0 <= inner < (rows if follows_source else columns) by LANES:
            row, column = inner if follows_source else outer, outer if follows_source else inner
            into, block = corner(target, row, column), corner(source, row, column)
            if rows - row >= LANES and columns - column >= LANES:
                transpose_square(into, block, LANES, LANES, sizeof(Element))
            else:
                transpose_square(into, block, rows - row, columns - column, sizeof(Element))


cdef void weave(Element* to, const Matrix* source, Int rows, Int columns) noexcept nogil:
    interleave_few(to, <Element*>source.data, source.column_stride, rows, columns, False)


cdef void unweave(Element* origin, const Matrix* target, Int rows, Int columns) noexcept nogil:
    interleave_few(origin, <Element*>target.data, target.row_stride, columns, rows, True)


cdef inline void copy_ends(Matrix target, Matrix source, Int rows, Int size, Int end) noexcept nogil:
    """Each row is one move of `end` bytes from its start, and one to its end."""
    cdef Int row
    for row in range(rows):
        memcpy(corner(target, row, 0).data, corner(source, row, 0).data, end)
        memcpy(corner(target, row, 0).data + size - end, corner(source, row, 0).data + size - end, end)


cdef void copy_rows(const Matrix* to, const Matrix* origin, Int rows, Int size) noexcept nogil:
    cdef Matrix target = to[0], source = origin[0]
    cdef Int row
    if size > 32 or size == 1:
        for row in range(rows):
            copy_bytes(corner(target, row, 0).data, corner(source, row, 0).data, size)
    elif size >= 16:
        copy_ends(target, source, rows, size, 16)
    elif size >= 8:
        copy_ends(target, source, rows, size, 8)
    elif size >= 4:
        copy_ends(target, source, rows, size, 4)
    else:
        copy_ends(target, source, rows, size, 2)


cdef void copy_singly(Element* unused, const Matrix* to, const Matrix* origin, Int rows, Int columns) noexcept nogil:
    cdef Matrix target = to[0], source = origin[0]
    cdef Int row, column
    if columns < min(rows, 8):  # the inner loop should be the long one
        target, source, rows, columns = turned(target), turned(source), columns, rows
    for row in range(rows):
        for column in range(columns):
            memcpy(corner(target, row, column).data, corner(source, row, column).data, sizeof(Element))


cdef void fill_rows(Element* row, Int stride, const Matrix* origin, Int rows, Int columns) noexcept nogil:
    cdef Matrix source = origin[0]
    cdef Int index, column
    cdef Element element
    for index in range(rows):
        element = (<Element*>corner(source, index, 0).data)[0]
        if Element is uint32_t:
            fill_floats(<float*>row, from_bits(splat_int(element)), columns)
        else:
            for column in range(columns):
                row[column] = element
        row = <Element*>(<char*>row + stride)


cdef inline void copy_elements(
    Element* to, const Matrix* target, const Matrix* source, Int rows, Int columns
) noexcept nogil:
    """`to` is the target's data."""
    cdef Int size = sizeof(Element)
    cdef bint transposes = target.column_stride == source.row_stride == size and rows > 1 and size < 8
    if target.column_stride == size and source.column_stride == 0 and (size == 4 or columns >= LANES):
        fill_rows(to, target.row_stride, source, rows, columns)
    elif not transposes or rows * columns <= LANES:
        copy_singly(to, target, source, rows, columns)
    elif target.row_stride == columns * size and (2 <= columns <= 4 or columns == 8 < LANES):
        weave(to, source, rows, columns)
    elif source.column_stride == rows * size and rows <= 4:
        unweave(<Element*>source.data, target, rows, columns)
    else:
        transpose_squares(to, target, source, rows, columns)


cdef void copy_matrix(const Matrix* target, const Matrix* source, Int rows, Int columns, Int itemsize) noexcept nogil:
    cdef Matrix turned_target, turned_source
    if columns == 0:
        return
    if target.row_stride == itemsize != target.column_stride and rows > 1:
        turned_target, turned_source = turned(target[0]), turned(source[0])
        copy_matrix(&turned_target, &turned_source, columns, rows, itemsize)
    elif target.column_stride == itemsize and source.column_stride == itemsize:
        copy_rows(target, source, rows, columns * itemsize)
    elif itemsize == 1:
        copy_elements(<uint8_t*>target.data, target, source, rows, columns)
    elif itemsize == 2:
        copy_elements(<uint16_t*>target.data, target, source, rows, columns)
    elif itemsize == 4:
        copy_elements(<uint32_t*>target.data, target, source, rows, columns)
    else:
        copy_elements(<uint64_t*>target.data, target, source, rows, columns)
