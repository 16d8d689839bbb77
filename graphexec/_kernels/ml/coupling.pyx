"""Pairwise coupling: for each row, the probabilities p that minimise pQp, by coordinate descent."""
from libc.math cimport fabs

from ..runtime.kernel cimport Int, Launch, Task, Worker, share, task_count


cdef struct CouplePairs:
    const float* chances
    float* out
    Int rows
    Int classes
    Int most_rounds
    double tolerance
    Int tasks  # derived


cdef void fill_matrix(const float* chances, Int k, double* q) noexcept nogil:
    cdef Int i, j
    cdef double wins
    for i in range(k):
        q[i * k + i] = 0
    for i in range(k):
        for j in range(i + 1, k):
            wins = chances[0]
            chances += 1
            q[i * k + i] += (1 - wins) * (1 - wins)
            q[j * k + j] += wins * wins
            q[i * k + j] = q[j * k + i] = wins * (wins - 1)


cdef void descend(const CouplePairs* c, const double* q, double* p, double* qp) noexcept nogil:
    cdef Int i, j, unsettled, _round, k = c.classes
    cdef double pqp, step, shrink
    for i in range(k):
        p[i] = 1.0 / k
    for _round in range(c.most_rounds):
        pqp = 0
        for i in range(k):
            qp[i] = 0
            for j in range(k):
                qp[i] += q[i * k + j] * p[j]
            pqp += p[i] * qp[i]
        unsettled = 0
        for i in range(k):
            unsettled += not fabs(qp[i] - pqp) < c.tolerance
        if not unsettled:
            return
        for i in range(k):
            step = (pqp - qp[i]) / q[i * k + i]
            shrink = 1 / (1 + step)
            p[i] += step
            pqp = (pqp + step * (step * q[i * k + i] + 2 * qp[i])) * shrink * shrink
            for j in range(k):
                qp[j] = (qp[j] + step * q[i * k + j]) * shrink
                p[j] *= shrink


cdef void couple(const CouplePairs* c, Int index, Worker* worker) noexcept nogil:
    cdef Int row, i, k = c.classes
    cdef double* q = <double*>worker.scratch
    cdef double* p = q + k * k
    for row in range(share(c.rows, index, c.tasks), share(c.rows, index + 1, c.tasks)):
        fill_matrix(c.chances + row * (k * (k - 1) // 2), k, q)
        descend(c, q, p, p + k)
        for i in range(k):
            c.out[row * k + i] = p[i]


cdef void prepare_couple_pairs(CouplePairs* c, Launch* launch) noexcept nogil:
    launch.task = <Task>couple
    launch.tasks = c.tasks = task_count(launch, c.rows, 150 * c.classes + 8 * c.classes * c.classes)  # three rounds
    launch.scratch = 8 * c.classes * (c.classes + 2)


KERNELS = {"CouplePairs": <size_t>prepare_couple_pairs}
