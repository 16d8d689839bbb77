"""Non-maximum suppression, whose every choice depends on those before it."""
from libc.stdint cimport int64_t

import numpy as np


def suppress(const float[:, ::1] boxes, const int64_t[::1] groups, int64_t most, float threshold):
    """The positions of the boxes to keep: at most `most` of each group, none overlapping an earlier one too much.

    Boxes are (low y, low x, high y, high x), sorted by group and then from best to worst.
    """
    if boxes.shape[0] != groups.shape[0] or boxes.shape[1] != 4:
        raise ValueError("expected a group and four coordinates for each box")
    positions = np.empty(groups.shape[0], np.int64)
    cdef int64_t[::1] kept = positions
    cdef int64_t box, earlier, first_of_group = 0, count = 0
    with nogil:
        for box in range(groups.shape[0]):
            if box and groups[box] != groups[box - 1]:
                first_of_group = count
            if count - first_of_group >= most:
                continue
            for earlier in range(first_of_group, count):
                if overlaps(&boxes[box, 0], &boxes[kept[earlier], 0], threshold):
                    break
            else:
                kept[count] = box
                count += 1
    return positions[:count]


cdef inline bint overlaps(const float* a, const float* b, float threshold) noexcept nogil:
    """Whether the intersection over the union is above `threshold`."""
    cdef float height = min(a[2], b[2]) - max(a[0], b[0]), width = min(a[3], b[3]) - max(a[1], b[1])
    if height <= 0 or width <= 0:
        return False
    return height * width / (area(a) + area(b) - height * width) > threshold


cdef inline float area(const float* box) noexcept nogil:
    return (box[2] - box[0]) * (box[3] - box[1])
