// Softmax, layer norm and RMS norm: find a row's centre, then its spread, then store. The cache serves the rereads.
#include "lanes.cl"

enum { SOFTMAX, LOG_SOFTMAX, LAYER, RMS };
#define EXPONENTIAL (KIND == SOFTMAX || KIND == LOG_SOFTMAX)
#define EACH_PIECE _Pragma("unroll 4") for (Index at = get_local_id(0) % LANES; at < my.columns / WIDTH; at += LANES)

INLINE float across_row(local float* exchange, int how, Piece own) {
#if WIDTH == 4
    return across_lanes(exchange, how, combine(how, combine(how, own.x, own.y), combine(how, own.z, own.w)));
#else
    return across_lanes(exchange, how, own);
#endif
}

KERNEL(norm) {
    local float exchange[THREADS];
    const Arguments my = ARGUMENTS;
    const Index row = get_global_id(0) / LANES;
    global const Piece* x = (global const Piece*)(my.x + min(row, my.rows - 1) * my.stride);

    float centre = 0;
    if (EXPONENTIAL) {
        Piece largest = -INFINITY;
        EACH_PIECE largest = fmax(largest, x[at]);
        centre = across_row(exchange, MAXIMUM, largest);
    } else if (KIND == LAYER) {
        Piece sum = 0;
        EACH_PIECE sum += x[at];
        centre = across_row(exchange, SUM, sum) / my.columns;
    }

    Piece terms = 0;
    EACH_PIECE terms += EXPONENTIAL ? exp(x[at] - centre) : (x[at] - centre) * (x[at] - centre);
    const float total = across_row(exchange, SUM, terms);
    const float spread = KIND == LOG_SOFTMAX ? log(total) : 1 / (EXPONENTIAL ? total : sqrt(total / my.columns + my.epsilon));

    if (row >= my.rows) return;
    EACH_PIECE {
        const Piece centred = x[at] - centre;
        finish(&my, row, at * WIDTH, KIND == LOG_SOFTMAX ? centred - spread : (EXPONENTIAL ? exp(centred) : centred) * spread);
    }
}
