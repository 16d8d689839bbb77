from ..runtime.kernel cimport Int, Unrolled
from ..simd.simd cimport larger, load_upto, smaller, splat, vf
from .copy cimport Matrix

cpdef enum:
    TEMPORARY_BYTES = 32 << 10  # of the stack, and about L1's size
    MOST_REGISTERS = 256


cdef struct Stream:  # an operand or the result, in memory; strides are in bytes
    char* data
    Int* outer_strides
    Int row_stride
    Int column_stride


cdef struct Operand:
    Int place  # among the registers: the head's block, the streams, then the temporaries
    Int itemsize  # 0 if each row repeats one number
    Int is_bfloat16


cdef struct Instruction:
    void* operation
    Operand result
    Operand a
    Operand b
    Operand c
    Int has_narrow_floats
    Int as_one_row  # its operands' rows lie end to end


# One formula over a block. Only the copies take columns that are not contiguous.
ctypedef void (*Operation)(const Matrix* registers, const Instruction*, Int rows, Int columns) noexcept nogil


cdef struct Chain:
    # The result is seen as (*outer_shape, period, columns); a row index runs over all but the last axis.
    Int outer_rank
    Int* outer_shape
    Int period
    Int stream_count
    Stream* streams
    Int instruction_count
    Instruction* instructions
    Int temporary_count
    Int itemsize  # of the widest temporary
    Int capacity  # of a temporary, in elements
    Int width  # the most columns of a block
    Int cycles  # for a vector, roughly
    Int packs_rows  # which are so short that temporaries hold them end to end
    Int fetches_ahead  # derived


cdef struct PostOps:
    # The epilogue that kernels apply in registers, in this order. Each part is optional.
    const float* scale
    const float* bias
    const float* residual
    Int residual_stride
    Int clamps
    double low
    double high
    # The rest, if any. It stores the result itself, and if `in_place` starts from what the kernel left in `out`.
    const Chain* chain
    Int in_place
    float* out
    Int out_stride


cdef void run_chain(
    const Chain* chain, const void* head, Int head_stride, Int row, Int rows, Int column, Int columns
) noexcept nogil


cdef inline void apply_epilogue_to_rows(
    const PostOps* post, vf* x, int height, Int row, Int rows, Int column, Int count
) noexcept nogil:
    """To a vector from each of `height` rows, a stage at a time. Only the first `rows` need exist."""
    cdef Unrolled i
    if post.scale:
        for i in range(height):
            x[i] = x[i] * load_upto(post.scale + column, count)
    if post.bias:
        for i in range(height):
            x[i] = x[i] + load_upto(post.bias + column, count)
    if post.residual:
        for i in range(height):
            if i < rows:
                x[i] = x[i] + load_upto(post.residual + (row + i) * post.residual_stride + column, count)
    if post.clamps:
        for i in range(height):
            x[i] = smaller(splat(<float>post.high), larger(splat(<float>post.low), x[i]))


cdef inline vf apply_epilogue(const PostOps* post, vf x, Int row, Int column, Int count) noexcept nogil:
    apply_epilogue_to_rows(post, &x, 1, row, 1, column, count)
    return x


cdef inline void run_chain_in_place(const PostOps* post, Int row, Int rows, Int column, Int columns) noexcept nogil:
    """For kernels that have stored the epilogue's result in `out`."""
    if post.chain:
        run_chain(post.chain, post.out + row * post.out_stride + column, post.out_stride, row, rows, column, columns)
