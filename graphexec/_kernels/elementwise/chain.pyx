"""Interprets a chain of elementwise formulas, once for each block of about a thousand elements.

Values between formulas stay in L1. This is every kernel's epilogue, and by itself the kernel for elementwise
maths, casts, strided copies and transposes.
"""
from ..runtime.cpu_info cimport l2_bytes
from ..runtime.kernel cimport CACHE_LINE, Launch, Task, Worker, ceil_div, offset_of, round_up, share, task_count
from ..simd.simd cimport LANES, prefetch_near
from .copy cimport copy_matrix

cdef enum:
    FETCHED_BLOCK = 512  # elements; this block and the next, of 8 streams or so, then fit L1
    L3_BYTES = 32 << 20  # about; fetching ahead from L3 made a group norm 1.6 times slower on Zen 3
    SMALL_MATRIX = 1024  # elements
    LINE_FLOATS = CACHE_LINE / 4


cdef inline Int list_next_blocks(
    const Matrix* blocks, Int count, Int rows, Int columns, Matrix* following
) noexcept nogil:
    """Of the blocks that lie in one piece, what follows each. Returns how many there are."""
    cdef Int index, size, found = 0
    for index in range(count):
        size = rows * columns * blocks[index].column_stride
        if 0 < blocks[index].column_stride <= 8 and (rows == 1 or rows * blocks[index].row_stride == size):
            following[found] = Matrix(blocks[index].data + size, 0, blocks[index].column_stride)
            found += 1
    return found


cdef inline Int fetch(const Matrix* blocks, Int count, Int element, Int end) noexcept nogil:
    """A line of each in turn: memory serves many streams at once twice as fast as one after another, on Zen 5."""
    cdef Int index
    while element < end:
        for index in range(count):
            prefetch_near(blocks[index].data + element * blocks[index].column_stride)
            if blocks[index].column_stride == 8:
                prefetch_near(blocks[index].data + element * 8 + CACHE_LINE)
        element += LINE_FLOATS
    return element


cdef void run_chain(
    const Chain* chain, const void* head, Int head_stride, Int row, Int rows, Int column, Int columns
) noexcept nogil:
    """Run on a rectangle of the result. `head` has `head_stride` elements to a row.

    They are of 4 bytes, unless the result goes there.
    """
    cdef char stack[TEMPORARY_BYTES + CACHE_LINE]
    cdef Matrix registers[MOST_REGISTERS]
    cdef Matrix following[MOST_REGISTERS]
    cdef char* temporaries = <char*>round_up(<Int>&stack[0], CACHE_LINE)
    cdef Int padded = columns if chain.packs_rows else round_up(min(columns, chain.width), LANES)
    cdef Int index, height, width, columns_left, inner = row, outer = 0, rows_done = 0
    cdef Int fetched = 0, fetching = 0, portion = 0
    cdef const Stream* stream
    cdef const Instruction* instruction = chain.instructions + chain.instruction_count - 1
    cdef Int head_itemsize = instruction.result.itemsize if instruction.result.place == 0 else 4
    cdef char* data
    if columns == 0:
        return
    for index in range(chain.temporary_count):
        data = temporaries + index * chain.capacity * chain.itemsize
        registers[1 + chain.stream_count + index] = Matrix(data, 0 if chain.packs_rows else padded * chain.itemsize, 0)
    if chain.outer_rank:
        outer, inner = row // chain.period, row % chain.period
    cdef Int tallest = chain.capacity // padded
    while rows_done < rows:
        height, columns_left = min(rows - rows_done, chain.period - inner, tallest), columns
        registers[0] = Matrix(<char*>head, head_stride * head_itemsize, head_itemsize)
        registers[0].data += rows_done * registers[0].row_stride
        for index in range(chain.stream_count):
            stream = chain.streams + index
            data = stream.data + inner * stream.row_stride + column * stream.column_stride
            data += offset_of(outer, chain.outer_rank, chain.outer_shape, stream.outer_strides)
            registers[1 + index] = Matrix(data, stream.row_stride, stream.column_stride)
        while True:
            width = min(columns_left, chain.width)
            if chain.fetches_ahead:
                fetching = list_next_blocks(registers + 1, chain.stream_count, height, width, following)
                fetched, portion = 0, ceil_div(height * width, chain.instruction_count)
            for index in range(chain.instruction_count):
                if fetching:
                    fetched = fetch(following, fetching, fetched, (index + 1) * portion)
                instruction = chain.instructions + index
                if instruction.as_one_row:
                    (<Operation>instruction.operation)(registers, instruction, 1, height * width)
                else:
                    (<Operation>instruction.operation)(registers, instruction, height, width)
            columns_left -= width
            if not columns_left:
                break
            for index in range(1 + chain.stream_count):
                registers[index].data += width * registers[index].column_stride
        rows_done, inner = rows_done + height, inner + height
        if inner == chain.period:
            outer, inner = outer + 1, 0


cdef struct Map:
    Chain chain
    Int rows
    Int columns
    Int copied_bytes  # of an element, if the chain only copies
    # Derived:
    Int sweeps  # a task takes its part of each of so many runs of rows
    Int row_parts
    Int column_parts


cdef void map_part(const Map* map, Int index, Worker* worker) noexcept nogil:
    cdef Int part = index // map.column_parts, lines = ceil_div(map.columns, CACHE_LINE)
    cdef Int sweep, run = map.rows // map.sweeps
    cdef Int row = share(run, part, map.row_parts), rows = share(run, part + 1, map.row_parts) - row
    part = index % map.column_parts
    cdef Int column = share(lines, part, map.column_parts) * CACHE_LINE
    cdef Int end = min(share(lines, part + 1, map.column_parts) * CACHE_LINE, map.columns)
    for sweep in range(map.sweeps):
        run_chain(&map.chain, NULL, 0, sweep * run + row, rows, column, end - column)


cdef inline Int count_sweeps(const Map* map) noexcept nogil:
    """Where a few matrices take turns in the result's cache lines, threads must not have one each."""
    cdef const Chain* chain = &map.chain
    cdef const Stream* result = chain.streams + chain.stream_count - 1
    cdef bint take_turns = chain.outer_rank and result.outer_strides[chain.outer_rank - 1] < result.row_stride
    return map.rows // chain.period if take_turns and map.rows // chain.period <= chain.period else 1


cdef void copy_small_matrices(const Map* map, Int index, Worker* worker) noexcept nogil:
    """As a channel shuffle does. Setting up a block for each would take as long as copying it."""
    cdef const Stream* origin = map.chain.streams
    cdef const Stream* to = origin + 1
    cdef Int rows = map.chain.period, matrices = map.rows // rows, matrix
    cdef Matrix source = Matrix(NULL, origin.row_stride, origin.column_stride)
    cdef Matrix target = Matrix(NULL, to.row_stride, to.column_stride)
    for matrix in range(share(matrices, index, map.row_parts), share(matrices, index + 1, map.row_parts)):
        source.data = origin.data + matrix * origin.outer_strides[0]
        target.data = to.data + matrix * to.outer_strides[0]
        copy_matrix(&target, &source, rows, map.columns, map.copied_bytes)


cdef void prepare_map(Map* map, Launch* launch) noexcept nogil:
    cdef Int tasks = task_count(launch, map.rows * ceil_div(map.columns, LANES), map.chain.cycles)
    cdef Int stream, rows, together, moved = 0
    for stream in range(map.chain.stream_count):
        rows = map.rows if map.chain.streams[stream].row_stride else map.rows // max(map.chain.period, 1)
        moved += rows * map.columns * map.chain.streams[stream].column_stride
    # Short blocks of many streams defeat the hardware's prefetcher: a sum of 8 from memory ran 3 times slower on Zen 5.
    map.chain.fetches_ahead = map.chain.temporary_count and moved > max(32 * l2_bytes, <Int>L3_BYTES)
    if map.chain.fetches_ahead:
        map.chain.capacity = min(map.chain.capacity, <Int>FETCHED_BLOCK)
        map.chain.width = min(map.chain.width, map.chain.capacity)
    if tasks and map.copied_bytes and map.chain.outer_rank == 1 and map.chain.period * map.columns <= SMALL_MATRIX:
        launch.task, launch.tasks = <Task>copy_small_matrices, tasks
        map.row_parts = tasks
    elif tasks:
        # Whole vectors of rows keep a transpose, whose blocks are narrow, in its fast path.
        together = LANES if map.chain.width <= map.chain.capacity // 8 else 1
        map.sweeps = count_sweeps(map)
        map.row_parts = min(tasks, ceil_div(map.rows // map.sweeps, together))
        map.column_parts = min(tasks // map.row_parts, ceil_div(map.columns, CACHE_LINE))
        launch.task, launch.tasks = <Task>map_part, map.row_parts * map.column_parts


KERNELS = {"Map": <size_t>prepare_map}
