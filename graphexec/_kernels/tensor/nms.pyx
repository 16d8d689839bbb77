"""Non-maximum suppression, whose every choice depends on those before it."""
from libc.stdint cimport int64_t

import numpy as np

cdef enum:
    AT_ONCE = 32  # scores, or boxes that were kept, between two branches


cdef struct Limits:
    int64_t most  # for each class
    float overlap
    float lowest
    bint centred


cdef struct Kept:  # a class's boxes so far, with an array for each coordinate so that their overlaps vectorise
    int64_t* boxes
    float* corners  # (4, most)
    int64_t count


def suppress(const float[:, :, ::1] boxes, const float[:, :, ::1] scores, bint centred, most, overlap, lowest):
    """Rows of (image, class, box): each class's best boxes that score above `lowest` and overlap no better one by more.

    boxes: (images, boxes, 4), each two opposite corners, or if `centred` a centre and a size
    scores: (images, classes, boxes)
    """
    cdef int64_t images = scores.shape[0], classes = scores.shape[1], count = scores.shape[2]
    if boxes.shape[0] != images or boxes.shape[1] != count or boxes.shape[2] != 4:
        raise ValueError("expected a score and four coordinates for each box")
    cdef Limits limits = Limits(max(min(most, count), 0), overlap, lowest, centred)
    rows = np.empty((images * classes * limits.most, 3), np.int64)
    cdef int64_t[::1] room = np.empty(count + 3 * limits.most + 1, np.int64)
    cdef int64_t[:, ::1] out = rows
    cdef Kept kept = Kept(&room[count], <float*>&room[count + limits.most], 0)
    cdef int64_t image, kind, at
    cdef int64_t total = 0
    with nogil:
        for image in range(images if limits.most else 0):
            for kind in range(classes):
                choose(&boxes[image, 0, 0], &scores[image, kind, 0], count, limits, &room[0], &kept)
                for at in range(kept.count):
                    out[total, 0], out[total, 1], out[total, 2] = image, kind, kept.boxes[at]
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


cdef void choose(
    const float* boxes, const float* scores, int64_t count, Limits limits, int64_t* heap, Kept* kept
) noexcept nogil:
    """List the boxes that one class keeps."""
    cdef float corners[4]
    cdef int64_t box, side
    cdef int64_t waiting = candidates(heap, scores, count, limits.lowest)
    kept.count = 0
    while waiting and kept.count < limits.most:
        waiting -= 1
        box, heap[0] = heap[0], heap[waiting]
        sift_down(heap, waiting, 0, scores)
        find_corners(boxes + 4 * box, limits.centred, corners)
        if not is_covered(corners, kept, limits):
            for side in range(4):
                kept.corners[side * limits.most + kept.count] = corners[side]
            kept.boxes[kept.count] = box
            kept.count += 1


cdef inline bint is_covered(const float* box, const Kept* kept, Limits limits) noexcept nogil:
    cdef float other[4]
    cdef int64_t first, at
    cdef int covering = 0
    for first from 0 <= first < kept.count by AT_ONCE:
        for at in range(first, min(first + AT_ONCE, kept.count)):
            other[0], other[1] = kept.corners[at], kept.corners[limits.most + at]
            other[2], other[3] = kept.corners[2 * limits.most + at], kept.corners[3 * limits.most + at]
            covering += intersection_over_union(box, other) > limits.overlap
        if covering:
            return True
    return False


cdef int64_t candidates(int64_t* heap, const float* scores, int64_t boxes, float lowest) noexcept nogil:
    """Make a heap of the boxes that score enough, and count them. Few are ever taken, so sorting would be waste."""
    cdef int64_t first, end, at
    cdef int64_t count = 0
    cdef int passing
    for first from 0 <= first < boxes by AT_ONCE:
        end = min(first + AT_ONCE, boxes)
        passing = 0
        for at in range(first, end):
            passing += scores[at] > lowest
        for at in range(first, end if passing else first):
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
    cdef float share = height * width / (area(a) + area(b) - height * width)
    return share if (height > 0) & (width > 0) else 0


cdef inline float area(const float* box) noexcept nogil:
    return (box[2] - box[0]) * (box[3] - box[1])
