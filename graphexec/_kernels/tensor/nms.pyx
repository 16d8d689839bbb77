"""Non-maximum suppression, whose every choice depends on those before it."""
from libc.stdint cimport int64_t

import numpy as np


cdef struct Limits:
    int64_t most  # for each class
    float overlap
    float lowest


def suppress(const float[:, :, ::1] boxes, const float[:, :, ::1] scores, bint centred, most, overlap, lowest):
    """Rows of (image, class, box): each class's best boxes that score above `lowest` and overlap no better one by more.

    boxes: (images, boxes, 4), each two opposite corners, or if `centred` a centre and a size
    scores: (images, classes, boxes)
    """
    cdef int64_t images = scores.shape[0], classes = scores.shape[1], count = scores.shape[2]
    if boxes.shape[0] != images or boxes.shape[1] != count or boxes.shape[2] != 4:
        raise ValueError("expected a score and four coordinates for each box")
    cdef Limits limits = Limits(max(min(most, count), 0), overlap, lowest)
    rows = np.empty((images * classes * limits.most, 3), np.int64)
    cdef int64_t[:, ::1] kept = rows
    cdef int64_t[::1] order = np.empty(2 * count + 1, np.int64)
    cdef float[:, ::1] corners = np.empty((count, 4), np.float32)
    cdef int64_t image, kind, box, at, total = 0
    cdef int64_t* chosen = &order[count + 1]
    with nogil:
        for image in range(images if limits.most else 0):
            for box in range(count):
                find_corners(&boxes[image, box, 0], centred, &corners[box, 0])
            for kind in range(classes):
                for at in range(choose(&corners[0, 0], &scores[image, kind, 0], count, limits, &order[0], chosen)):
                    kept[total, 0], kept[total, 1], kept[total, 2] = image, kind, chosen[at]
                    total += 1
    return rows[:total]


cdef inline void find_corners(const float* box, bint centred, float* corners) noexcept nogil:
    """The low corner, then the high one."""
    cdef int axis
    cdef float a, b
    for axis in range(2):
        a, b = box[axis], box[axis + 2]
        if centred:
            a, b = a - b / 2, a + b / 2
        corners[axis], corners[axis + 2] = min(a, b), max(a, b)


cdef int64_t choose(
    const float* corners, const float* scores, int64_t boxes, Limits limits, int64_t* heap, int64_t* chosen
) noexcept nogil:
    """List the boxes that one class keeps, and count them."""
    cdef int64_t box, earlier, count = 0, waiting = candidates(heap, scores, boxes, limits.lowest)
    while waiting and count < limits.most:
        waiting -= 1
        box, heap[0] = heap[0], heap[waiting]
        sift_down(heap, waiting, 0, scores)
        for earlier in range(count):
            if intersection_over_union(corners + 4 * box, corners + 4 * chosen[earlier]) > limits.overlap:
                break
        else:
            chosen[count] = box
            count += 1
    return count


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
