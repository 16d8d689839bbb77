"""Cuts a product into tasks: chunks of rows, each of which a thread prepares once, and parts of each chunk's panels."""
from libc.math cimport sqrt

from ..runtime.kernel cimport LEAST_TASK_CYCLES, Int, Launch, ceil_div, round_up, share, task_count

cdef enum:
    ROWS_TO_HIDE_FETCHING = 48


cdef struct Split:
    Int chunk_rows  # at most
    Int multiple
    Int chunks
    Int parts


cdef struct Piece:
    Int chunk  # counted over the whole batch
    Int matrix
    Int row
    Int rows
    Int first_panel
    Int end_panel


cdef inline Split split_product(
    Launch* launch, Int matrices, Int rows, Int panels, Int multiple, Int most_rows, double row_cost, Int cycles
) noexcept nogil:
    """`row_cost` is that of preparing a row over that of reading a panel; `cycles` are for one row and panel."""
    cdef Int tasks = task_count(launch, matrices * rows * panels, cycles)
    if tasks == 0:
        return Split(0, 1, 0, 0)
    # Threads that share rows each prepare them, and threads that share panels each read them. This evens the two.
    cdef Int groups, team = ceil_div(min(launch.threads, tasks), matrices)
    cdef Int sharing = max(min(<Int>(sqrt(team * rows * row_cost / panels) + 0.3), team), ceil_div(team, panels))
    while team % sharing:
        sharing += 1
    # Better still if a thread keeps its rows from layer to layer, as it can while they outlast the fetching of B.
    # Far fewer will do if the panels would not go round evenly.
    cdef Int least_rows = ROWS_TO_HIDE_FETCHING // (3 if 8 * round_up(panels, team // sharing) > 9 * panels else 1)
    for groups in range(sharing, min(team, rows // least_rows) + 1):
        if team % groups == 0:
            sharing = groups
    cdef Int tiles = ceil_div(rows, multiple), chunks = min(round_up(ceil_div(rows, most_rows), sharing), tiles)
    cdef Int chunk_rows = ceil_div(tiles, chunks) * multiple
    # Threads finish within a task of each other, so big products get smaller tasks than usual.
    tasks = max(tasks, min(4 * tasks, <Int>(<double>matrices * rows * panels * cycles / (4 * LEAST_TASK_CYCLES))))
    cdef Int parts = min(ceil_div(tasks, matrices * chunks), panels)
    launch.tasks = matrices * chunks * parts
    return Split(chunk_rows, multiple, chunks, parts)


cdef inline Piece piece_of(const Split* split, Int task, Int rows, Int panels) noexcept nogil:
    cdef Int chunk = task // split.parts, part = task % split.parts, tiles = ceil_div(rows, split.multiple)
    cdef Int row = share(tiles, chunk % split.chunks, split.chunks) * split.multiple
    cdef Int end = min(share(tiles, chunk % split.chunks + 1, split.chunks) * split.multiple, rows)
    return Piece(
        chunk, chunk // split.chunks, row, end - row,
        share(panels, part, split.parts), share(panels, part + 1, split.parts),
    )
