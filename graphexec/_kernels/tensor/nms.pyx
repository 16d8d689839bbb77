"""Non-maximum suppression, whose every choice depends on those before it."""
cimport numpy as cnp
from libc.stdint cimport int64_t

import numpy as np

cnp.import_array()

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


def suppress(boxes, scores, bint centred, most, overlap, lowest):
    """Rows of (image, class, box): each class's best boxes that score above `lowest` and overlap no better one by more.

    boxes: (images, boxes, 4), each two opposite corners, or if `centred` a centre and a size
    scores: (images, classes, boxes)
    """
    cdef cnp.ndarray corners = np.ascontiguousarray(boxes, np.float32), ranks = np.ascontiguousarray(scores, np.float32)
    if ranks.ndim != 3 or boxes.shape != (ranks.shape[0], ranks.shape[2], 4):
        raise ValueError("expected a score and four coordinates for each box")
    cdef int64_t images = ranks.shape[0], classes = ranks.shape[1], count = ranks.shape[2]
    cdef Limits limits = Limits(max(min(most, count), 0), overlap, lowest, centred)
    cdef cnp.ndarray rows = np.empty((images * classes * limits.most, 3), np.int64)
    cdef cnp.ndarray room = np.empty(count + 3 * limits.most, np.int64)
    cdef int64_t* heap = <int64_t*>room.data
    cdef int64_t* out = <int64_t*>rows.data
    cdef const float* image_boxes = <float*>corners.data
    cdef const float* class_scores = <float*>ranks.data
    cdef Kept kept = Kept(heap + count, <float*>(heap + count + limits.most), 0)
    cdef int64_t image, kind, at
    with nogil:
        for image in range(images if limits.most else 0):
            for kind in range(classes):
                choose(image_boxes, class_scores, count, limits, heap, &kept)
                for at in range(kept.count):
                    out[0], out[1], out[2] = image, kind, kept.boxes[at]
                    out += 3
                class_scores += count
            image_boxes += 4 * count
    return rows[: (out - <int64_t*>rows.data) // 3]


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
