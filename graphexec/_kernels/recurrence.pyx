"""RNN, GRU and LSTM. Steps depend on each other, so a task takes some sequences of one direction through all time.

With few sequences the floor is one read of the hidden weights for each step.
"""
from libc.string cimport memset

from .chain cimport PostOps
from .kernel cimport Int, Launch, Task, Worker, ceil_div, round_up, task_count
from .panels cimport Panels, lay_out_weights
from .product cimport Product, multiply, product_floats, scales_rows, tile_height
from .scaling cimport Rows, plain_rows, scale_rows, scaled_floats, scaled_rows
from .simd cimport LANES, copy_floats, fill_floats, larger, load, load_upto, madd, smaller, splat, store, vf, zeros
from .tile cimport PANEL
from .vmath cimport exp, negative, tanh

cpdef enum Cell:
    TANH_RNN
    RELU_RNN
    GRU
    LSTM

cdef enum:
    MOST_ROWS = 32  # keeps a task's gates near L1


cdef struct Recur:  # the operands are those of ops.recurrent.Recurrence, contiguous
    Int cell
    Int steps
    Int batch
    Int directions
    Int backwards  # a bit for each direction
    Int width  # of all the gates
    double clip
    Int coupled
    const float* inputs
    Panels weights  # one matrix for each direction; or for each gate, if a GRU resets before its product
    const Int* lengths
    const float* inner
    const float* first_hidden
    const float* first_memory
    float* history
    float* last_hidden
    float* last_memory
    # Derived:
    Int scaled
    Int rows  # to a task
    Int parts


cdef struct Sequences:  # one task's; rows of scratch are whole vectors, and `gates` has one to spare
    Int direction
    Int first
    Int count
    Int stride
    float* hidden
    float* memory  # an LSTM's cell state, or a GRU's hidden state once reset
    float* gates
    float* spare
    float* scaled


cdef inline vf sigmoid(vf x) noexcept nogil:
    return splat(1) / (splat(1) + exp(negative(x)))


cdef inline vf clipped(const Recur* r, vf x) noexcept nogil:
    return smaller(splat(<float>r.clip), larger(splat(<float>-r.clip), x))


cdef inline vf gate_sum(const Recur* r, const float* gates, const float* inputs, Int gate, Int unit) noexcept nogil:
    cdef Int at = gate * r.weights.depth + unit, count = r.weights.depth - unit
    return load_upto(gates + at, count) + load_upto(inputs + at, count)


cdef void project(const Recur* r, const Sequences* s, const float* state, Int gate, Int gates, bint back) noexcept nogil:
    """Multiply `state` by some of this direction's matrices.

    Successive steps sweep the weights in opposite orders, so that each starts on what is still in cache.
    """
    cdef const Panels* b = &r.weights
    cdef Int turn, slot, panel, first = (s.direction * (r.width // b.columns) + gate) * b.panels
    cdef Rows rows = plain_rows(b, state, s.count, s.stride)
    cdef Product p
    if r.scaled:
        rows = scaled_rows(b, s.scaled, r.rows)
        rows.count = s.count
        scale_rows(&rows, b, 0, s.count, state, s.stride)
    memset(&p, 0, sizeof(p))
    p.a, p.b, p.spare, p.out_stride = &rows, b, s.spare, gate_stride(r)
    for turn in range(gates * b.panels):
        slot = gates * b.panels - 1 - turn if back else turn
        panel = slot if slot < b.panels else slot - b.panels
        p.panel, p.columns = b.data + (first + slot) * b.panel_bytes, min(b.columns - panel * PANEL, <Int>PANEL)
        p.out = s.gates + (gate + (slot >= b.panels)) * b.columns + panel * PANEL
        multiply(&p)


cdef inline Int gate_stride(const Recur* r) noexcept nogil:
    return round_up(r.width, LANES) | LANES


cdef inline void update_lstm(
    const Recur* r, const float* gates, const float* inputs, const float* peepholes, float* hidden, float* memory
) noexcept nogil:
    # Two loops, as one would be too long a chain of latencies for the CPU to overlap its turns.
    cdef Int unit, units = r.weights.depth
    cdef vf admit, keep, emit, cell
    for unit from 0 <= unit < units by LANES:
        admit, keep, cell = gate_sum(r, gates, inputs, 0, unit), gate_sum(r, gates, inputs, 2, unit), load(memory + unit)
        if peepholes:
            admit = madd(load_upto(peepholes + unit, units - unit), cell, admit)
            keep = madd(load_upto(peepholes + 2 * units + unit, units - unit), cell, keep)
        admit = sigmoid(clipped(r, admit))
        keep = splat(1) - admit if r.coupled else sigmoid(clipped(r, keep))
        store(memory + unit, madd(keep, cell, admit * tanh(clipped(r, gate_sum(r, gates, inputs, 3, unit)))))
    for unit from 0 <= unit < units by LANES:
        emit, cell = gate_sum(r, gates, inputs, 1, unit), load(memory + unit)
        if peepholes:
            emit = madd(load_upto(peepholes + units + unit, units - unit), cell, emit)
        store(hidden + unit, sigmoid(clipped(r, emit)) * tanh(cell))


cdef inline void update_gru(
    const Recur* r, const float* gates, const float* inputs, const float* bias, float* hidden
) noexcept nogil:
    cdef Int unit, units = r.weights.depth
    cdef vf keep, memory
    for unit from 0 <= unit < units by LANES:
        keep = sigmoid(clipped(r, gate_sum(r, gates, inputs, 0, unit)))
        memory = load_upto(gates + 2 * units + unit, units - unit)
        if bias:
            memory = memory + load_upto(bias + unit, units - unit)
            memory = memory * sigmoid(clipped(r, gate_sum(r, gates, inputs, 1, unit)))
        memory = tanh(clipped(r, memory + load_upto(inputs + 2 * units + unit, units - unit)))
        store(hidden + unit, madd(keep, load(hidden + unit), (splat(1) - keep) * memory))


cdef inline void update_rnn(const Recur* r, const float* gates, const float* inputs, float* hidden) noexcept nogil:
    cdef Int unit
    cdef vf x
    for unit from 0 <= unit < r.weights.depth by LANES:
        x = clipped(r, gate_sum(r, gates, inputs, 0, unit))
        store(hidden + unit, tanh(x) if r.cell == TANH_RNN else larger(zeros(), x))


cdef inline Int slot_of(const Recur* r, const Sequences* s, Int step, Int row) noexcept nogil:
    return (step * r.batch + s.first + row) * r.directions + s.direction


cdef void project_reset_state(const Recur* r, const Sequences* s, Int step) noexcept nogil:
    cdef Int row, unit
    cdef const float* inputs
    cdef vf reset
    for row in range(s.count):
        inputs = r.inputs + slot_of(r, s, step, row) * r.width
        for unit from 0 <= unit < r.weights.depth by LANES:
            reset = sigmoid(clipped(r, gate_sum(r, s.gates + row * gate_stride(r), inputs, 1, unit)))
            store(s.memory + row * s.stride + unit, reset * load(s.hidden + row * s.stride + unit))
    project(r, s, s.memory, 2, 1, step & 1)


cdef void take_step(const Recur* r, const Sequences* s, Int step) noexcept nogil:
    cdef Int row, slot, units = r.weights.depth
    cdef const float* inputs
    cdef const float* inner = r.inner + s.direction * units * (3 if r.cell == LSTM else 1) if r.inner else NULL
    cdef float* gates
    cdef float* hidden
    cdef bint resets_first = r.cell == GRU and not r.inner
    project(r, s, s.hidden, 0, 2 if resets_first else 1, step & 1)
    if resets_first:
        project_reset_state(r, s, step)
    for row in range(s.count):
        slot = slot_of(r, s, step, row)
        inputs, gates, hidden = r.inputs + slot * r.width, s.gates + row * gate_stride(r), s.hidden + row * s.stride
        if r.lengths and step >= r.lengths[s.first + row]:
            fill_floats(r.history + slot * units, zeros(), units)
            continue
        if r.cell == LSTM:
            update_lstm(r, gates, inputs, inner, hidden, s.memory + row * s.stride)
        elif r.cell == GRU:
            update_gru(r, gates, inputs, inner, hidden)
        else:
            update_rnn(r, gates, inputs, hidden)
        copy_floats(r.history + slot * units, hidden, units)


cdef void run_sequences(const Recur* r, Int index, Worker* worker) noexcept nogil:
    cdef Int row, step, units = r.weights.depth
    cdef Sequences s
    s.direction, s.first, s.stride = index // r.parts, index % r.parts * r.rows, round_up(units, LANES) | LANES
    s.count = min(r.rows, r.batch - s.first)
    s.hidden = <float*>worker.scratch
    s.memory = s.hidden + r.rows * s.stride
    s.gates = s.memory + r.rows * s.stride
    s.spare = s.gates + r.rows * gate_stride(r)
    s.scaled = s.spare + product_floats(&r.weights, r.rows)
    cdef Int state = (s.direction * r.batch + s.first) * units
    fill_floats(s.hidden, zeros(), 2 * r.rows * s.stride)
    for row in range(s.count):
        copy_floats(s.hidden + row * s.stride, r.first_hidden + state + row * units, units)
        if r.cell == LSTM:
            copy_floats(s.memory + row * s.stride, r.first_memory + state + row * units, units)
    for step in range(r.steps):
        take_step(r, &s, r.steps - 1 - step if r.backwards >> s.direction & 1 else step)
    for row in range(s.count):
        copy_floats(r.last_hidden + state + row * units, s.hidden + row * s.stride, units)
        if r.cell == LSTM:
            copy_floats(r.last_memory + state + row * units, s.memory + row * s.stride, units)


cdef void prepare_recur(Recur* r, Launch* launch) noexcept nogil:
    cdef Panels* b = &r.weights
    cdef Int tasks = task_count(launch, r.directions * r.batch, 1 + r.steps * b.depth * r.width // LANES)
    if tasks == 0 or b.depth == 0:
        return
    lay_out_weights(b)
    r.scaled = scales_rows(b, r.batch)
    # Every task reads all the weights at every step, so there are no more of them than threads.
    r.rows = ceil_div(r.batch, ceil_div(min(tasks, launch.threads), r.directions))
    r.rows = round_up(min(r.rows, <Int>MOST_ROWS), tile_height(r.scaled))
    r.parts = ceil_div(r.batch, r.rows)
    launch.task, launch.tasks, launch.flushes = <Task>run_sequences, r.directions * r.parts, True
    launch.scratch = r.rows * (2 * (round_up(b.depth, LANES) | LANES) + gate_stride(r)) + product_floats(b, r.rows)
    launch.scratch = 4 * (launch.scratch + (scaled_floats(b, r.rows) if r.scaled else 0))


KERNELS = {"Recur": <size_t>prepare_recur}
