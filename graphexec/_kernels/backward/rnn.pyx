"""Back-propagation through time, from what `recurrence` noted. A task takes some sequences through all of it."""
from libc.string cimport memset

from ..elementwise.chain cimport PostOps
from ..gemm.macrokernel cimport Product, multiply, product_floats
from ..gemm.microkernel cimport PANEL, PLAIN_ROWS
from ..gemm.pack_a cimport Rows, plain_rows
from ..gemm.pack_b cimport Panels, lay_out_weights
from ..nn.rnn cimport GRU, LOW_TILE, LSTM, MOST_ROWS, RELU_RNN, logistic, note_count
from ..runtime.kernel cimport Int, Launch, Task, Worker, ceil_div, round_up, task_count
from ..simd.simd cimport LANES, choose, copy_floats, is_less, load_upto, madd, splat, store_upto, vf, zeros
from ..simd.vmath cimport tanh


cdef struct RnnBackward:  # the operands are those of ops.backward.rnn.RecurrenceGradient, contiguous
    Int cell
    Int steps
    Int batch
    Int directions
    Int backwards  # a bit for each direction
    const float* notes
    Panels weights  # transposed, with a matrix for each direction
    const float* of_history
    const float* of_last_hidden
    const float* of_last_memory
    float* of_sums  # of the hidden state's share of the gates
    float* of_inputs  # only a GRU's differ from those of the sums
    float* of_hidden  # of the states before the step that was last taken back
    float* of_memory
    Int rows  # sequences to a task; derived


cdef struct Retreat:  # one step back, for one vector of one sequence's units
    Int notes  # where it is in the notes, in the tensors with gates, and in the states
    Int gates
    Int state
    Int units
    Int count


cdef inline vf noted(const RnnBackward* r, Retreat at, Int note) noexcept nogil:
    return load_upto(r.notes + at.notes + note * at.units, at.count)


cdef inline void store_gate(float* gates, Retreat at, Int gate, vf x) noexcept nogil:
    store_upto(gates + at.gates + gate * at.units, x, at.count)


cdef inline vf logistic_slope(vf y) noexcept nogil:
    return y * (splat(1) - y)


cdef inline vf tanh_slope(vf y) noexcept nogil:
    return splat(1) - y * y


# Each takes the new hidden state's gradient, and returns what reaches the old other than through the sums.

cdef inline vf retreat_rnn(const RnnBackward* r, Retreat at, vf g) noexcept nogil:
    cdef vf x = noted(r, at, 0)
    g = choose(is_less(zeros(), x), g, zeros()) if r.cell == RELU_RNN else g * tanh_slope(tanh(x))
    store_gate(r.of_sums, at, 0, g)
    return zeros()


cdef inline vf retreat_gru(const RnnBackward* r, Retreat at, vf g) noexcept nogil:
    cdef vf keep = logistic(noted(r, at, 0)), reset = logistic(noted(r, at, 1))
    cdef vf memory = noted(r, at, 3)
    cdef vf candidate = tanh(madd(reset, memory, noted(r, at, 2)))
    cdef vf[3] gradients
    cdef int gate
    gradients[0] = g * (noted(r, at, 4) - candidate) * logistic_slope(keep)
    gradients[2] = g * (splat(1) - keep) * tanh_slope(candidate)
    gradients[1] = gradients[2] * memory * logistic_slope(reset)
    for gate in range(3):
        store_gate(r.of_inputs, at, gate, gradients[gate])
        store_gate(r.of_sums, at, gate, gradients[gate] * reset if gate == 2 else gradients[gate])
    return g * keep


cdef inline vf retreat_lstm(const RnnBackward* r, Retreat at, vf g) noexcept nogil:
    cdef vf admit = logistic(noted(r, at, 0)), emit = logistic(noted(r, at, 1))
    cdef vf keep = logistic(noted(r, at, 2)), candidate = tanh(noted(r, at, 3))
    cdef vf cell = noted(r, at, 5), y = tanh(madd(keep, cell, admit * candidate))
    cdef vf of_cell = madd(g * emit, tanh_slope(y), load_upto(r.of_memory + at.state, at.count))
    store_gate(r.of_sums, at, 0, of_cell * candidate * logistic_slope(admit))
    store_gate(r.of_sums, at, 1, g * y * logistic_slope(emit))
    store_gate(r.of_sums, at, 2, of_cell * cell * logistic_slope(keep))
    store_gate(r.of_sums, at, 3, of_cell * admit * tanh_slope(candidate))
    store_upto(r.of_memory + at.state, of_cell * keep, at.count)
    return zeros()


cdef void retreat(RnnBackward r, Int direction, Int step, Int row) noexcept nogil:
    cdef Int unit, units = r.weights.columns, slot = (step * r.batch + row) * r.directions + direction
    cdef Int state = (direction * r.batch + row) * units
    cdef Int notes = slot * note_count(r.cell) * units
    cdef Retreat at
    cdef vf g
    for unit from 0 <= unit < units by LANES:
        at = Retreat(notes + unit, slot * r.weights.depth + unit, state + unit, units, units - unit)
        g = load_upto(r.of_hidden + at.state, at.count) + load_upto(r.of_history + slot * units + unit, at.count)
        if r.cell == LSTM:
            g = retreat_lstm(&r, at, g)
        elif r.cell == GRU:
            g = retreat_gru(&r, at, g)
        else:
            g = retreat_rnn(&r, at, g)
        store_upto(r.of_hidden + at.state, g, at.count)


cdef void add_through_sums(
    const RnnBackward* r, Int direction, Int turn, const Rows* rows, float* out, float* spare
) noexcept nogil:
    cdef const Panels* b = &r.weights
    cdef Int i, panel
    cdef PostOps post
    cdef Product p
    memset(&post, 0, sizeof(post))
    memset(&p, 0, sizeof(p))
    post.residual, post.residual_stride = out, b.columns
    p.a, p.b, p.post, p.spare, p.out_stride = rows, b, &post, spare, b.columns
    for i in range(b.panels):
        panel = b.panels - 1 - i if turn & 1 else i  # so that each step starts on the weights that are in cache
        p.panel, p.column = b.data + (direction * b.panels + panel) * b.panel_bytes, panel * PANEL
        p.out, p.columns = out + p.column, min(b.columns - p.column, <Int>PANEL)
        multiply(&p)


cdef void rnn_backward_part(const RnnBackward* r, Int index, Worker* worker) noexcept nogil:
    cdef Int direction = index % r.directions, first = index // r.directions * r.rows
    cdef Int count = min(r.rows, r.batch - first), units = r.weights.columns, turn, step, row
    cdef Int state = (direction * r.batch + first) * units, stride = r.directions * r.weights.depth
    cdef const float* sums = r.of_sums + first * stride + direction * r.weights.depth
    cdef Rows rows
    copy_floats(r.of_hidden + state, r.of_last_hidden + state, count * units)
    if r.cell == LSTM:
        copy_floats(r.of_memory + state, r.of_last_memory + state, count * units)
    for turn in range(r.steps):
        step = turn if r.backwards >> direction & 1 else r.steps - 1 - turn
        for row in range(first, first + count):
            retreat(r[0], direction, step, row)
        rows = plain_rows(&r.weights, sums + step * r.batch * stride, count, stride)
        add_through_sums(r, direction, turn, &rows, r.of_hidden + state, <float*>worker.scratch)


cdef void prepare_rnn_backward(RnnBackward* r, Launch* launch) noexcept nogil:
    lay_out_weights(&r.weights)
    if r.batch == 0:
        return
    cdef Int sequences = r.directions * r.batch, cycles = 1 + r.steps * r.weights.panels * r.weights.depth
    cdef Int team = ceil_div(min(task_count(launch, sequences, cycles), launch.threads), r.directions)
    r.rows = round_up(min(ceil_div(r.batch, team), <Int>MOST_ROWS), PLAIN_ROWS)
    if sequences <= 2 * LOW_TILE:
        r.rows = LOW_TILE
    launch.task, launch.tasks, launch.flushes = <Task>rnn_backward_part, r.directions * ceil_div(r.batch, r.rows), True
    launch.scratch = 4 * product_floats(&r.weights, r.rows)


KERNELS = {"RnnBackward": <size_t>prepare_rnn_backward}
