// Pooling and depthwise convolution: each thread makes WIDTH channels of one pixel.
#include "window.cl"

KERNEL(depthwise_pool) {
    const Arguments my = ARGUMENTS;
    Index pixel = get_global_id(0);
    if (pixel >= my.pixels * (my.channels / WIDTH)) return;
    const Index channel = peel(&pixel, my.channels / WIDTH) * WIDTH;
    const Place place = place_of(&my, pixel);
    const Piece padding = PADDING;
    Piece result = padding, earlier = 0;
    Index met = 0;
    UNROLLED_BY(TAPS_AT_ONCE) for (Index tap = 0; tap < my.all_taps; tap++) {
        Index offset;
        Piece x = padding;
        if (meets(&my, &place, tap, &offset)) {
            x = *(global const Piece*)(my.a + offset + channel * my.channel_step);
            met++;
        }
#if defined(WEIGHTED)
        result += x * *(global const Piece*)(my.weights + tap * my.channels + channel);
#elif defined(POOL_MAX)
        result = LARGER(result, x);
#else
        result += x;
#endif
#ifndef POOL_MAX
        if (my.all_taps > LONGEST_SUM && tap % LONGEST_SUM == 0) earlier += result, result = 0;
#endif
    }
    if (my.all_taps > LONGEST_SUM) result += earlier;
#ifdef POOL_MEAN
    result /= (Piece)met;
#endif
    finish(&my, pixel, channel, result);
}
