"""Interprets a chain of elementwise formulas, once for each block of about a thousand elements.

Values between formulas stay in L1. This is every kernel's epilogue, and by itself the kernel for elementwise
maths, casts, strided copies and transposes.
"""
from .kernel cimport CACHE_LINE, Launch, Task, Worker, ceil_div, offset_of, round_up, share, task_count
from .machine cimport l2_bytes
from .simd cimport LANES, prefetch


cdef inline void fetch_next_block(const Matrix* block, Int rows, Int columns) noexcept nogil:
    cdef Int line, size = rows * columns * block.column_stride
    if 0 < block.column_stride <= 8 and (rows == 1 or rows * block.row_stride == size):
        for line in range(ceil_div(size, CACHE_LINE)):
            prefetch(block.data + size + line * CACHE_LINE)


cdef void run_chain(
    const Chain* chain, const void* head, Int head_stride, Int row, Int rows, Int column, Int columns
) noexcept nogil:
    """Run on a rectangle of the result. `head` holds its 4-byte elements, `head_stride` to a row."""
    cdef char stack[TEMPORARY_BYTES + CACHE_LINE]
    cdef Matrix registers[MOST_REGISTERS]
    cdef char* temporaries = <char*>round_up(<Int>&stack[0], CACHE_LINE)
    cdef Int padded = round_up(min(columns, chain.width), LANES), rows_done = 0, columns_done, inner, outer = 0
    cdef Int index, height, width, fetched
    cdef const Stream* stream
    cdef const Instruction* instruction
    cdef char* data
    if columns == 0:
        return
    for index in range(chain.temporary_count):
        data = temporaries + index * chain.capacity * chain.itemsize
        registers[1 + chain.stream_count + index] = Matrix(data, padded * chain.itemsize, 0)
    while rows_done < rows:
        inner = row + rows_done
        if chain.outer_rank:
            outer, inner = inner // chain.period, inner % chain.period
        height = min(rows - rows_done, chain.period - inner, chain.capacity // padded)
        columns_done = 0
        while columns_done < columns:
            width = min(columns - columns_done, chain.width)
            registers[0] = Matrix(<char*>head + 4 * (rows_done * head_stride + columns_done), 4 * head_stride, 4)
            for index in range(chain.stream_count):
                stream = chain.streams + index
                data = stream.data + inner * stream.row_stride + (column + columns_done) * stream.column_stride
                data += offset_of(outer, chain.outer_rank, chain.outer_shape, stream.outer_strides)
                registers[1 + index] = Matrix(data, stream.row_stride, stream.column_stride)
            fetched = 0
            for index in range(chain.instruction_count):
                while chain.fetches_ahead and fetched * chain.instruction_count < (index + 1) * chain.stream_count:
                    fetched += 1
                    fetch_next_block(registers + fetched, height, width)
                instruction = chain.instructions + index
                (<Operation>instruction.operation)(
                    registers + instruction.result, registers + instruction.a, registers + instruction.b,
                    registers + instruction.c, height, width,
                )
            columns_done += width
        rows_done += height


cdef struct Map:
    Chain chain
    Int rows
    Int columns
    Int row_parts
    Int column_parts


cdef void map_part(const Map* map, Int index, Worker* worker) noexcept nogil:
    cdef Int part = index // map.column_parts, lines = ceil_div(map.columns, CACHE_LINE)
    cdef Int row = share(map.rows, part, map.row_parts), rows = share(map.rows, part + 1, map.row_parts) - row
    part = index % map.column_parts
    cdef Int column = share(lines, part, map.column_parts) * CACHE_LINE
    cdef Int end = min(share(lines, part + 1, map.column_parts) * CACHE_LINE, map.columns)
    run_chain(&map.chain, NULL, 0, row, rows, column, end - column)


cdef void prepare_map(Map* map, Launch* launch) noexcept nogil:
    cdef Int tasks = task_count(launch, map.rows * ceil_div(map.columns, LANES), map.chain.cycles)
    cdef Int stream, moved = 0
    for stream in range(map.chain.stream_count):
        moved += map.rows * map.columns * map.chain.streams[stream].column_stride
    # Short blocks of many streams defeat the hardware's prefetcher: a sum of 8 from memory ran 3 times slower on Zen 5.
    map.chain.fetches_ahead = map.chain.temporary_count and moved > 32 * l2_bytes
    if tasks:
        # Whole vectors of rows keep a transpose, whose blocks are narrow, in its fast path.
        map.row_parts = min(tasks, ceil_div(map.rows, <Int>LANES if map.chain.width < map.chain.capacity // 8 else 1))
        map.column_parts = min(tasks // map.row_parts, ceil_div(map.columns, CACHE_LINE))
        launch.task, launch.tasks = <Task>map_part, map.row_parts * map.column_parts


KERNELS = {"Map": <size_t>prepare_map}
