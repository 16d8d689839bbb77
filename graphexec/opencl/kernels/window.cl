// A window of SPATIAL axes over images.

typedef struct {
    Index offset;  // of the first tap, which may lie in the padding
    Index corner[SPATIAL + 1];
} Place;

INLINE Place place_of(const Arguments* my, Index pixel) {
    Place place = {0};
    UNROLLED for (int axis = SPATIAL - 1; axis >= 0; axis--) {
        place.corner[axis] = peel(&pixel, my->positions[axis]) * my->strides[axis] - my->before[axis];
        place.offset += place.corner[axis] * my->steps[axis];
    }
    place.offset += pixel * my->image_step;
    return place;
}

// Whether a tap meets the image. `offset` is then that of its pixel.
INLINE bool meets(const Arguments* my, const Place* place, Index tap, Index* offset) {
    bool inside = true;
    *offset = place->offset;
    UNROLLED for (int axis = SPATIAL - 1; axis >= 0; axis--) {
        const Index reach = (axis ? peel(&tap, my->taps[axis]) : tap) * my->dilations[axis];
        inside &= (Unsigned)(place->corner[axis] + reach) < (Unsigned)my->lengths[axis];
        *offset += reach * my->steps[axis];
    }
    return inside;
}
