"""Non-maximum suppression, whose every choice depends on those before it."""
from libc.stdint cimport int64_t

import numpy as np


def suppress(const float[:, ::1] boxes, const float[:, ::1] scores, int64_t most, float overlap, float lowest):
    """Rows of (class, box): each class's best boxes that score above `lowest` and overlap no better one by more.

    A box is (low y, low x, high y, high x). There is a row of scores for each class.
    """
    if boxes.shape[0] != scores.shape[1] or boxes.shape[1] != 4:
        raise ValueError("expected a score and four coordinates for each box")
    most = max(min(most, boxes.shape[0]), 0)
    rows = np.empty((scores.shape[0] * most, 2), np.int64)
    cdef int64_t[:, ::1] kept = rows
    cdef int64_t[::1] heap = np.empty(boxes.shape[0] + 1, np.int64)
    cdef int64_t kind, box, earlier, first, waiting, count = 0
    with nogil:
        for kind in range(scores.shape[0] if most else 0):
            first, waiting = count, candidates(&heap[0], &scores[kind, 0], boxes.shape[0], lowest)
            while waiting and count - first < most:
                waiting -= 1
                box, heap[0] = heap[0], heap[waiting]
                sift_down(&heap[0], waiting, 0, &scores[kind, 0])
                for earlier in range(first, count):
                    if intersection_over_union(&boxes[box, 0], &boxes[kept[earlier, 1], 0]) > overlap:
                        break
                else:
                    kept[count, 0], kept[count, 1] = kind, box
                    count += 1
    return rows[:count]


cdef int64_t candidates(int64_t* heap, const float* scores, int64_t boxes, float lowest) noexcept nogil:
    """Make a heap of the boxes that score enough, and count them. Few are ever taken, so sorting would be waste."""
    cdef int64_t at, count = 0
    for at in range(boxes):
        heap[count] = at
        count += scores[at] > lowest
    for at in reversed(range(count // 2)):
        sift_down(heap, count, at, scores)
    return count


cdef inline void sift_down(int64_t* heap, int64_t count, int64_t at, const float* scores) noexcept nogil:
    cdef int64_t child
    while 2 * at + 1 < count:
        child = 2 * at + 1
        child += child + 1 < count and is_better(heap[child + 1], heap[child], scores)
        if not is_better(heap[child], heap[at], scores):
            return
        heap[at], heap[child] = heap[child], heap[at]
        at = child


cdef inline bint is_better(int64_t a, int64_t b, const float* scores) noexcept nogil:
    return (scores[a] > scores[b]) | ((scores[a] == scores[b]) & (a < b))


cdef inline float intersection_over_union(const float* a, const float* b) noexcept nogil:
    cdef float height = min(a[2], b[2]) - max(a[0], b[0]), width = min(a[3], b[3]) - max(a[1], b[1])
    return height * width / (area(a) + area(b) - height * width) if height > 0 and width > 0 else 0


cdef inline float area(const float* box) noexcept nogil:
    return (box[2] - box[0]) * (box[3] - box[1])
