// Softmax, layer norm and RMS norm: find a row's centre, then its spread, then store.
// Each lane keeps up to KEPT pieces in registers. With none kept, for a very long row, it reads them in each pass.
#include "lanes.cl"

enum { SOFTMAX, LOG_SOFTMAX, LAYER, RMS };
#define EXPONENTIAL (KIND == SOFTMAX || KIND == LOG_SOFTMAX)
#if KEPT
#define EACH_PIECE UNROLLED for (Index i = 0, at = lane; i < KEPT; i++, at += LANES) if (at < pieces)
#define PIECE kept[i]
#else
#define EACH_PIECE _Pragma("unroll 4") for (Index at = lane; at < pieces; at += LANES)
#define PIECE x[at]
#endif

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
    const Index row = get_global_id(0) / LANES, lane = get_local_id(0) % LANES, pieces = my.columns / WIDTH;
    global const Piece* x = (global const Piece*)(my.x + min(row, my.rows - 1) * my.stride);
#if KEPT
    Piece kept[KEPT];
    EACH_PIECE PIECE = x[at];
#endif

    float centre = 0;
    if (EXPONENTIAL) {
        Piece largest = -INFINITY;
        EACH_PIECE largest = fmax(largest, PIECE);
        centre = across_row(exchange, MAXIMUM, largest);
    } else if (KIND == LAYER) {
        Piece sum = 0;
        EACH_PIECE sum += PIECE;
        centre = across_row(exchange, SUM, sum) / my.columns;
    }

    Piece terms = 0;
    EACH_PIECE terms += EXPONENTIAL ? exp(PIECE - centre) : (PIECE - centre) * (PIECE - centre);
    const float total = across_row(exchange, SUM, terms);
    if (row >= my.rows) return;

    const float factor = 1 / (EXPONENTIAL ? total : sqrt(total / my.columns + my.epsilon)), logarithm = log(total);
    EACH_PIECE {
        const Piece centred = KIND == SOFTMAX ? exp(PIECE - centre) : PIECE - centre;
        finish(&my, row, at * WIDTH, KIND == LOG_SOFTMAX ? centred - logarithm : centred * factor);
    }
}
