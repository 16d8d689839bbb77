"""Products in which each row has the weights of its group, as in a mixture of experts.

Neighbouring rows of one group are a run, which is one ordinary product. A task takes the runs of a chunk of rows, and
some of the panels.
"""
from libc.string cimport memset

from ..quantised.blockwise_gemm cimport BlockwiseGemm, prepare_blockwise_gemm
from ..runtime.kernel cimport Int, Launch, Task, Worker, ceil_div, report_bad_index, share, task_count
from .microkernel cimport FLOATS, PANEL, PLAIN_ROWS, Tile, run_microkernel

cdef enum:
    CHUNK_ROWS = 192  # fixed, as the length of a run may decide how it is summed
    K_BLOCK = 256  # rows of a panel of floats that stay in L1 for all the rows of a run


cdef struct Run:
    Int row
    Int rows
    Int column
    Int columns
    Int panel  # the first, counted over all groups


cdef struct GroupedRows:
    const Int* of_rows
    Int rows
    Int count
    Int columns  # of each; their panels start afresh
    # Derived:
    Int panels
    Int parts


cdef struct GroupedGemm:
    GroupedRows groups
    Int depth
    const float* a
    Int a_stride
    const float* b  # (panels, depth, PANEL)
    float* out


cdef struct GroupedBlockwiseGemm:
    GroupedRows groups
    BlockwiseGemm product  # of all rows with the first group


cdef void divide(GroupedRows* groups, Launch* launch, Int depth) noexcept nogil:
    cdef Int chunks = ceil_div(groups.rows, CHUNK_ROWS)
    groups.panels = ceil_div(groups.columns, PANEL)
    cdef Int tasks = task_count(launch, groups.rows * groups.panels, 8 + 2 * depth)
    groups.parts = min(ceil_div(tasks, max(chunks, 1)), groups.panels)
    launch.tasks = chunks * groups.parts
    launch.flushes = True


cdef inline Run before_runs(const GroupedRows* groups, Int task) noexcept nogil:
    cdef Int part = task % groups.parts
    cdef Int column = share(groups.panels, part, groups.parts) * PANEL
    cdef Int end = min(share(groups.panels, part + 1, groups.parts) * PANEL, groups.columns)
    return Run(task // groups.parts * CHUNK_ROWS, 0, column, end - column, 0)


cdef inline bint next_run(const GroupedRows* groups, Int task, Run* run, Worker* worker) noexcept nogil:
    cdef Int end = min((task // groups.parts + 1) * CHUNK_ROWS, groups.rows)
    run.row += run.rows
    if run.row == end:
        return False
    cdef Int group = groups.of_rows[run.row]
    if not -groups.count <= group < groups.count:
        report_bad_index(worker, group, groups.count)
        return False
    run.rows = 1
    while run.row + run.rows < end and groups.of_rows[run.row + run.rows] == group:
        run.rows += 1
    run.panel = (group + groups.count * (group < 0)) * groups.panels + run.column // PANEL
    return True


cdef void multiply_floats(const GroupedGemm* g, const Run* run) noexcept nogil:
    cdef Int panel, block, first
    cdef Tile t
    memset(&t, 0, sizeof(t))
    t.a_stride = g.a_stride
    t.b_stride = 4 * PANEL
    t.out_stride = t.residual_stride = g.groups.columns
    t.ahead_stride = ceil_div(4 * PANEL, ceil_div(run.rows, PLAIN_ROWS))
    for panel in range(ceil_div(run.columns, PANEL)):
        t.columns = min(run.columns - panel * PANEL, <Int>PANEL)
        t.out = g.out + run.row * t.out_stride + run.column + panel * PANEL
        for block in range(ceil_div(g.depth, K_BLOCK)):
            first = block * K_BLOCK
            t.a = g.a + run.row * g.a_stride + first
            t.b = <const char*>(g.b + ((run.panel + panel) * g.depth + first) * PANEL)
            t.words = min(g.depth - first, <Int>K_BLOCK)
            t.residual = t.out if block else NULL
            t.ahead = t.b + t.words * t.b_stride
            run_microkernel(&t, FLOATS, 0, run.rows)


cdef void grouped_gemm_task(const GroupedGemm* g, Int index, Worker* worker) noexcept nogil:
    cdef Run run = before_runs(&g.groups, index)
    while next_run(&g.groups, index, &run, worker):
        multiply_floats(g, &run)


cdef void prepare_grouped_gemm(GroupedGemm* g, Launch* launch) noexcept nogil:
    launch.task = <Task>grouped_gemm_task
    divide(&g.groups, launch, g.depth)


cdef Launch prepared_alone(BlockwiseGemm* product, Int rows, Int columns) noexcept nogil:
    cdef Launch launch
    memset(&launch, 0, sizeof(launch))
    launch.threads = 1
    product.rows = rows
    product.w.columns = columns
    prepare_blockwise_gemm(product, &launch)
    return launch


cdef void multiply_blockwise(BlockwiseGemm product, const Run* run, Worker* worker) noexcept nogil:
    cdef Int task, blocks = run.panel * PANEL * product.w.blocks  # that lie before the run's
    product.a += run.row * product.a_stride
    product.w.words += blocks * product.w.block * product.w.bits // 32
    product.w.scales += blocks * (2 if product.w.narrow_scales else 4)
    if product.w.zeros:
        product.w.zeros += blocks
    product.post.out += run.row * product.post.out_stride + run.column
    cdef Launch launch = prepared_alone(&product, run.rows, run.columns)
    worker.holds = -1
    for task in range(launch.tasks):
        launch.task(&product, task, worker)


cdef void grouped_blockwise_task(const GroupedBlockwiseGemm* g, Int index, Worker* worker) noexcept nogil:
    cdef Run run = before_runs(&g.groups, index)
    while next_run(&g.groups, index, &run, worker):
        multiply_blockwise(g.product, &run, worker)


cdef void prepare_grouped_blockwise(GroupedBlockwiseGemm* g, Launch* launch) noexcept nogil:
    cdef BlockwiseGemm product = g.product
    cdef Int rows, panels
    launch.task = <Task>grouped_blockwise_task
    divide(&g.groups, launch, product.depth)
    for rows in range(1, min(g.groups.rows, <Int>CHUNK_ROWS) + 1):  # every product that a task may meet
        for panels in range(g.groups.panels // g.groups.parts, ceil_div(g.groups.panels, g.groups.parts) + 1):
            launch.scratch = max(launch.scratch, prepared_alone(&product, rows, panels * PANEL).scratch)


KERNELS = {"GroupedGemm": <size_t>prepare_grouped_gemm, "GroupedBlockwiseGemm": <size_t>prepare_grouped_blockwise}
