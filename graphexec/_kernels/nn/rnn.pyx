"""RNN, GRU and LSTM. With few sequences, the floor is one read of the hidden weights for each step.

Steps depend on each other. If there are enough sequences and directions for the threads, a task takes some through
all time. If not, each step is a wave of tasks that take some of the units, so a thread's weights stay in its cache.
A GRU that resets first takes two waves.
"""
from libc.math cimport rintf
from libc.string cimport memcpy, memset

from ..gemm.macrokernel cimport Product, multiply, product_floats, scales_rows, tile_height
from ..gemm.microkernel cimport PANEL, VECTORS
from ..gemm.pack_a cimport Rows, plain_rows, scale_rows, scaled_floats, scaled_rows
from ..gemm.pack_b cimport FLOAT32, Panels, lay_out_weights, word_bytes, words_in
from ..runtime.kernel cimport (
    LEAST_TASK_CYCLES, Int, Launch, Task, Unrolled, Worker, ceil_div, round_up, share, task_count,
)
from ..simd.simd cimport (
    LANES, copy_floats, fill_floats, lane_max, larger, load, load_upto, madd, round_even, smaller, splat, store_upto,
    vf, zeros,
)
from ..simd.vmath cimport negative, tanh

cdef enum:
    L2_BYTES_PER_CYCLE = 32
    MOST_GATES = 4


cdef struct Rnn:  # the operands are those of ops.rnn.Recurrence, contiguous
    Int cell
    Int gates
    Int resets_first  # a GRU's second product then waits for all of its first
    Int steps
    Int batch
    Int directions
    Int backwards  # a bit for each direction
    double clip
    Int coupled
    Int quantised
    const float* inputs
    Panels weights  # a matrix for each direction and gate
    const Int* lengths
    const float* inner
    const float* first_hidden
    const float* first_memory
    float* history
    float* last_hidden
    float* last_memory
    float* other_hidden  # takes turns with last_hidden
    float* reset_hidden  # if it resets first: the state to multiply by the candidate's weights
    float* notes  # if given, what the gradient needs of each step
    # Derived:
    Int scaled
    Int rows  # sequences to a task
    Int row_parts
    Int unit_parts


cdef struct Advance:  # one step of some sequences of one direction, for some of the units
    Int direction
    Int first_row
    Int rows
    Int first_panel
    Int end_panel
    bint reverses  # successive steps sweep the weights in opposite orders, so that each starts on what is in cache
    float* sums  # the hidden state's share of the gates
    float* rounded  # the hidden state, if it is quantised
    float* spare


cdef struct Sequence:  # what one sequence's step reads and writes
    const float* sums
    const float* inputs
    const float* inner
    const float* hidden
    const float* memory
    float* next_hidden
    float* next_memory
    Int units
    Int first
    Int end
    float clip


cdef inline Int sums_stride(const Rnn* r) noexcept nogil:
    return round_up(r.gates * r.weights.depth, LANES) | LANES


cdef inline Int rounded_floats(const Rnn* r) noexcept nogil:
    return round_up(r.rows * r.weights.depth, LANES) if r.quantised else 0


cdef void round_to_bytes(const float* x, float* out, Int count) noexcept nogil:
    """Each number becomes the nearest of 256 even steps that span them all, and of which 0 is one."""
    cdef Int at
    cdef vf below = zeros(), above = zeros(), steps
    for at from 0 <= at < count by LANES:
        below = larger(below, negative(load_upto(x + at, count - at)))
        above = larger(above, load_upto(x + at, count - at))
    cdef float span = lane_max(below) + lane_max(above)
    cdef float scale = span / <float>255 if span else 1, zero = rintf(lane_max(below) / scale)
    for at from 0 <= at < count by LANES:
        steps = round_even(load_upto(x + at, count - at) / splat(scale))
        store_upto(out + at, smaller(splat(255 - zero), larger(splat(-zero), steps)) * splat(scale), count - at)


cdef inline void project_lone_row(const Rnn* r, const Advance* a, const float* state, int gates) noexcept nogil:
    """All the gates at once. A tile of one row would spend a third of its time on loading that row, and on calls."""
    cdef const Panels* b = &r.weights
    cdef const float* word
    cdef vf sums[MOST_GATES][VECTORS]
    cdef vf x
    cdef Int i, k, panel, column, gate_step = b.panels * b.panel_bytes // 4
    cdef Unrolled gate, j
    for i in range(a.end_panel - a.first_panel):
        panel = a.end_panel - 1 - i if a.reverses else a.first_panel + i
        word = <const float*>(b.data + panel * b.panel_bytes) + a.direction * gates * gate_step
        for gate in range(gates):
            for j in range(VECTORS):
                sums[gate][j] = zeros()
        for k in range(b.depth):
            x = splat(state[k])
            for gate in range(gates):
                for j in range(VECTORS):
                    sums[gate][j] = madd(x, load(word + gate * gate_step + j * LANES), sums[gate][j])
            word += PANEL
        for gate in range(gates):
            for j in range(VECTORS):
                column = panel * PANEL + j * LANES
                if column < b.columns:
                    store_upto(a.sums + gate * b.columns + column, sums[gate][j], b.columns - column)


cdef void project(const Rnn* r, const Advance* a, const float* state, Int first_gate, Int end_gate) noexcept nogil:
    cdef const Panels* b = &r.weights
    cdef Int i, j, gate, panel
    if r.quantised:
        for i in range(a.rows):
            round_to_bytes(state + i * b.depth, a.rounded + i * b.depth, b.depth)
        state = a.rounded
    if r.batch == 1 and b.blocks == 1 and b.storage == FLOAT32 and not b.scaled and end_gate - first_gate >= 3:
        if r.gates == MOST_GATES:
            project_lone_row(r, a, state, MOST_GATES)
        else:
            project_lone_row(r, a, state, 3)
        return
    cdef Rows rows = plain_rows(b, state, a.rows, b.depth)
    cdef Product p
    if r.scaled:
        rows = scaled_rows(b, a.spare + product_floats(b, r.rows), r.rows)
        rows.count = a.rows
        scale_rows(&rows, b, 0, a.rows, state, b.depth)
    memset(&p, 0, sizeof(p))
    p.a, p.b, p.spare, p.out_stride = &rows, b, a.spare, sums_stride(r)
    for i in range(end_gate - first_gate):
        gate = end_gate - 1 - i if a.reverses else first_gate + i
        for j in range(a.end_panel - a.first_panel):
            panel = a.end_panel - 1 - j if a.reverses else a.first_panel + j
            p.panel = b.data + ((a.direction * r.gates + gate) * b.panels + panel) * b.panel_bytes
            p.out, p.columns = a.sums + gate * b.columns + panel * PANEL, min(b.columns - panel * PANEL, <Int>PANEL)
            multiply(&p)


cdef inline vf read(Sequence* s, const float* source, Int gate, Int unit) noexcept nogil:
    return load_upto(source + gate * s.units + unit, s.units - unit)


cdef inline vf gate_sum(Sequence* s, Int gate, Int unit) noexcept nogil:
    return read(s, s.sums, gate, unit) + read(s, s.inputs, gate, unit)


cdef inline vf clipped(Sequence* s, vf x) noexcept nogil:
    return smaller(splat(s.clip), larger(splat(-s.clip), x))


cdef inline vf opening(Sequence* s, vf x) noexcept nogil:
    return logistic(clipped(s, x))


cdef inline vf peeping(Sequence* s, Int gate, Int unit, vf cell) noexcept nogil:
    cdef vf x = gate_sum(s, gate, unit)
    return opening(s, madd(read(s, s.inner, gate, unit), cell, x) if s.inner else x)


cdef inline void update_lstm(Sequence* s, bint coupled) noexcept nogil:
    # Two loops, as one would be too long a chain of latencies for the CPU to overlap its turns.
    cdef Int unit
    cdef vf admit, keep, cell
    for unit from s.first <= unit < s.end by LANES:
        cell = read(s, s.memory, 0, unit)
        admit = peeping(s, 0, unit, cell)
        keep = splat(1) - admit if coupled else peeping(s, 2, unit, cell)
        cell = madd(keep, cell, admit * tanh(clipped(s, gate_sum(s, 3, unit))))
        store_upto(s.next_memory + unit, cell, s.units - unit)
    for unit from s.first <= unit < s.end by LANES:
        cell = read(s, s.next_memory, 0, unit)
        store_upto(s.next_hidden + unit, peeping(s, 1, unit, cell) * tanh(cell), s.units - unit)


cdef inline void update_gru(Sequence* s) noexcept nogil:
    cdef Int unit
    cdef vf keep, x
    for unit from s.first <= unit < s.end by LANES:
        keep, x = opening(s, gate_sum(s, 0, unit)), read(s, s.sums, 2, unit)
        if s.inner:
            x = (x + read(s, s.inner, 0, unit)) * opening(s, gate_sum(s, 1, unit))
        x = (splat(1) - keep) * tanh(clipped(s, x + read(s, s.inputs, 2, unit)))
        store_upto(s.next_hidden + unit, madd(keep, read(s, s.hidden, 0, unit), x), s.units - unit)


cdef inline void reset_gru(Sequence* s, float* out) noexcept nogil:
    cdef Int unit
    cdef vf reset
    for unit from s.first <= unit < s.end by LANES:
        reset = opening(s, gate_sum(s, 1, unit))
        store_upto(out + unit, reset * read(s, s.hidden, 0, unit), s.units - unit)


cdef inline void update_rnn(Sequence* s, bint rectifies) noexcept nogil:
    cdef Int unit
    cdef vf x
    for unit from s.first <= unit < s.end by LANES:
        x = clipped(s, gate_sum(s, 0, unit))
        store_upto(s.next_hidden + unit, larger(zeros(), x) if rectifies else tanh(x), s.units - unit)


cdef inline Int slot_of(const Rnn* r, const Advance* a, Int step, Int row) noexcept nogil:
    return (step * r.batch + a.first_row + row) * r.directions + a.direction


cdef inline Sequence sequence_of(const Rnn* r, const Advance* a, Int turn, Int step, Int row) noexcept nogil:
    cdef Int units = r.weights.depth, state = (a.direction * r.batch + a.first_row + row) * units
    cdef bint is_odd = (r.steps - turn) & 1
    cdef const float* hidden = r.other_hidden if is_odd else r.last_hidden
    cdef Sequence s
    s.sums, s.inputs = a.sums + row * sums_stride(r), r.inputs + slot_of(r, a, step, row) * r.gates * units
    s.inner = r.inner + a.direction * units * (3 if r.cell == LSTM else 1) if r.inner else NULL
    s.hidden = (hidden if turn else r.first_hidden) + state
    s.next_hidden = (r.last_hidden if is_odd else r.other_hidden) + state
    s.memory, s.next_memory = (<const float*>r.last_memory if turn else r.first_memory) + state, r.last_memory + state
    s.units, s.first, s.end, s.clip = units, a.first_panel * PANEL, min(a.end_panel * PANEL, units), <float>r.clip
    return s


cdef void note_step(const Rnn* r, Sequence s, Int slot) noexcept nogil:
    cdef float* notes = r.notes + slot * note_count(r.cell) * s.units
    cdef Int gate, unit, count = s.end - s.first, summed = r.gates - (r.cell == GRU)
    for gate in range(summed):
        for unit from s.first <= unit < s.end by LANES:
            store_upto(notes + unit, gate_sum(&s, gate, unit), s.units - unit)
        notes += s.units
    if r.cell == GRU:
        copy_floats(notes + s.first, s.inputs + 2 * s.units + s.first, count)
        for unit from s.first <= unit < s.end by LANES:
            store_upto(notes + s.units + unit, read(&s, s.sums, 2, unit) + read(&s, s.inner, 0, unit), s.units - unit)
        notes += 2 * s.units
    copy_floats(notes + s.first, s.hidden + s.first, count)
    if r.cell == LSTM:
        copy_floats(notes + s.units + s.first, s.memory + s.first, count)


cdef inline Int step_at(const Rnn* r, const Advance* a, Int turn) noexcept nogil:
    return r.steps - 1 - turn if r.backwards >> a.direction & 1 else turn


cdef inline float* reset_state(const Rnn* r, const Advance* a, Int row) noexcept nogil:
    return r.reset_hidden + (a.direction * r.batch + a.first_row + row) * r.weights.depth


cdef void take_reset(const Rnn* r, Advance* a, Int turn) noexcept nogil:
    cdef Int row, step = step_at(r, a, turn)
    cdef Sequence s = sequence_of(r, a, turn, step, 0)
    a.reverses = turn & 1
    project(r, a, s.hidden, 1, 2)
    for row in range(a.rows):
        s = sequence_of(r, a, turn, step, row)
        reset_gru(&s, reset_state(r, a, row))


cdef void take_step(const Rnn* r, Advance* a, Int turn) noexcept nogil:
    cdef Int row, gate, step = step_at(r, a, turn)
    cdef Sequence s = sequence_of(r, a, turn, step, 0)
    cdef Int first = s.first, count = s.end - s.first
    cdef float* history
    a.reverses = turn & 1
    if r.resets_first:
        for gate in range(2):
            if gate == a.reverses:
                project(r, a, s.hidden, 0, 1)
            else:
                project(r, a, reset_state(r, a, 0), 2, 3)
    else:
        project(r, a, s.hidden, 0, r.gates)
    for row in range(a.rows):
        s, history = sequence_of(r, a, turn, step, row), r.history + slot_of(r, a, step, row) * s.units + first
        if r.notes:
            note_step(r, s, slot_of(r, a, step, row))
        if r.lengths and step >= r.lengths[a.first_row + row]:
            fill_floats(history, zeros(), count)
            copy_floats(s.next_hidden + first, s.hidden + first, count)
            if r.cell == LSTM:
                copy_floats(s.next_memory + first, s.memory + first, count)
            continue
        if r.cell == LSTM:
            update_lstm(&s, r.coupled)
        elif r.cell == GRU:
            update_gru(&s)
        else:
            update_rnn(&s, r.cell == RELU_RNN)
        copy_floats(history, s.next_hidden + first, count)


cdef inline Int waves(const Rnn* r) noexcept nogil:
    return r.steps << r.resets_first


cdef void rnn_part(const Rnn* r, Int index, Worker* worker) noexcept nogil:
    cdef Int part = index % r.unit_parts, chunk = index // r.unit_parts, wave
    cdef Advance a
    a.direction, a.first_row = chunk // r.row_parts % r.directions, chunk % r.row_parts * r.rows
    a.rows = min(r.rows, r.batch - a.first_row)
    a.first_panel = share(r.weights.panels, part, r.unit_parts)
    a.end_panel = share(r.weights.panels, part + 1, r.unit_parts)
    a.sums = <float*>worker.scratch
    a.rounded = a.sums + r.rows * sums_stride(r)
    a.spare = a.rounded + rounded_floats(r)
    cdef Int first = chunk // (r.row_parts * r.directions)
    for wave in range(first, first + 1 if r.unit_parts > 1 else waves(r)):
        if r.resets_first and wave % 2 == 0:
            take_reset(r, &a, wave // 2)
        else:
            take_step(r, &a, wave >> r.resets_first)


cdef void keep_states(const Rnn* r, Int index, Worker* worker) noexcept nogil:
    cdef Int size = 4 * r.directions * r.batch * r.weights.depth
    memcpy(r.last_hidden, r.first_hidden, size)
    if r.cell == LSTM:
        memcpy(r.last_memory, r.first_memory, size)


cdef void prepare_rnn(Rnn* r, Launch* launch) noexcept nogil:
    cdef Panels* b = &r.weights
    if r.steps == 0 or r.batch == 0 or b.depth == 0:
        launch.task, launch.tasks = <Task>keep_states, 1
        return
    lay_out_weights(b)
    # Two low tiles of plain rows keep two threads busy, where one scaled tile would have them meet at every step.
    cdef bint is_few = r.directions * r.batch <= 2 * LOW_TILE
    r.scaled = scales_rows(b, LOW_TILE if is_few else r.batch)
    cdef Int words = r.gates * b.panels * words_in(b, b.depth)
    # Every task reads its weights at every step, so there are no more of them than threads.
    cdef Int team = min(task_count(launch, r.directions * r.batch, r.steps * words), launch.threads)
    r.rows = round_up(min(ceil_div(r.batch, ceil_div(team, r.directions)), <Int>MOST_ROWS), tile_height(r.scaled))
    if is_few and not r.scaled:
        r.rows = LOW_TILE
    r.row_parts = ceil_div(r.batch, r.rows)
    cdef Int wholes = r.directions * r.row_parts
    cdef Int cycles = words * max(min(r.rows, r.batch), word_bytes(b) // L2_BYTES_PER_CYCLE)
    cdef Int worthwhile = 2 * cycles // LEAST_TASK_CYCLES >> r.resets_first
    r.unit_parts = max(min(launch.threads // wholes, b.panels, worthwhile), 1)
    launch.task, launch.tasks, launch.flushes = <Task>rnn_part, wholes, True
    if r.unit_parts > 1:
        launch.wave, launch.tasks = wholes * r.unit_parts, wholes * r.unit_parts * waves(r)
    cdef Int spare = product_floats(b, r.rows) + (scaled_floats(b, r.rows) if r.scaled else 0)
    launch.scratch = 4 * (r.rows * sums_stride(r) + rounded_floats(r) + spare)


KERNELS = {"Rnn": <size_t>prepare_rnn}
