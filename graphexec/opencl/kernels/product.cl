// What the kernels for matrix products share: which tile a group makes, how it reads A, and how it stores.

typedef struct { Index matrix, split, row, column, start, end; } Tile;  // it sums the depth from start to end

// Neighbouring groups share their rows of A, so that those cross the memory bus once.
INLINE Tile tile_of(const Arguments* my, Index group, int team, int teams) {
    Tile tile;
    Index rest = group;
    const Index rank = peel(&rest, CLUSTER);
    tile.column = peel(&rest, CEIL_DIV(my->columns, TILE_COLUMNS)) * TILE_COLUMNS;
    tile.row = peel(&rest, CEIL_DIV(my->rows, TILE_ROWS)) * TILE_ROWS;
    tile.split = peel(&rest, my->splits);
    tile.matrix = BATCH_RANK ? rest : 0;
    const Index span = CEIL_DIV(CEIL_DIV(my->depth, STEP), my->splits * CLUSTER * teams) * STEP;
    tile.start = min(((tile.split * CLUSTER + rank) * teams + team) * span, my->depth);
    tile.end = min(tile.start + span, my->depth);
    return tile;
}

#if SPATIAL
#include "window.cl"

INLINE bool find(const Arguments* my, const Place* place, Index k, Index* offset) {
    const Index channel = peel(&k, my->channels);
    const bool inside = meets(my, place, k, offset);
    *offset += channel * my->channel_step;
    return inside;
}
#else
typedef struct { Index offset; } Place;

INLINE Place place_of(const Arguments* my, Index row) { return (Place){row * my->row_step}; }

INLINE bool find(const Arguments* my, const Place* place, Index k, Index* offset) {
    *offset = place->offset + k * my->channel_step;
    return true;
}
#endif

// Rows past the end repeat the last, and are never stored.
INLINE Place row_of_a(const Arguments* my, const Tile* tile, Index row) {
    Place place = place_of(my, min(tile->row + row, my->rows - 1));
    place.offset += offset_of(tile->matrix, BATCH_RANK, my->batch_shape, my->a_batch_strides);
    return place;
}

INLINE Index start_of_b(const Arguments* my, const Tile* tile) {
    return offset_of(tile->matrix, BATCH_RANK, my->batch_shape, my->b_batch_strides);
}

// Four elements of a row of A, with zeros for padding and past the tile's end.
INLINE Four four_of_a(const Arguments* my, const Tile* tile, const Place* row, Index k) {
    Index offset;
#if NEIGHBOURS >= 4
    return find(my, row, k, &offset) & (k < tile->end) ? *(global const Four*)(my->a + offset) : (Four)0;
#else
    Number x[4];
    UNROLLED for (int i = 0; i < 4; i++) x[i] = find(my, row, k + i, &offset) & (k + i < tile->end) ? my->a[offset] : 0;
    return (Four)(x[0], x[1], x[2], x[3]);
#endif
}

// Four results that have been through the post-ops. Those past an edge repeat the last, and are never stored.
typedef struct { Index row, columns[4 / WIDTH], existing; Result results[4 / WIDTH]; } Finished;

// A convolution's groups lie side by side, and other matrices one below the other.
INLINE Finished finish_four(const Arguments* my, const Tile* tile, Index row, Index column, Four sums) {
    Finished four;
    row += tile->row;
    column += tile->column;
    four.existing = row >= my->rows ? 0 : WHOLE_COLUMNS ? 4 : my->columns - column;
    four.row = min(row, my->rows - 1) + (SPATIAL ? tile->split : tile->split * my->matrices + tile->matrix) * my->rows;
#if WIDTH == 4
    const Four heads[1] = {sums};
#else
    const Number heads[4] = {sums.x, sums.y, sums.z, sums.w};
#endif
    UNROLLED for (int i = 0; i < 4 / WIDTH; i++) {
        four.columns[i] = WHOLE_COLUMNS ? column + i : min(column + i, my->columns - WIDTH);
        four.columns[i] += SPATIAL ? tile->matrix * my->columns : 0;
        four.results[i] = result_at(my, four.row, four.columns[i], heads[i]);
    }
    return four;
}

INLINE void store_four(const Arguments* my, Finished four) {
    UNROLLED for (int i = 0; i < 4 / WIDTH; i++)
        if (i < four.existing) put(my, four.row, four.columns[i], four.results[i]);
}
