// A tile of a product on any device. Steps of A and B pass through local memory to 16 x 16 threads.
#include "product.cl"

#define OWN_ROWS (TILE_ROWS / 16)
#define OWN_FOURS (TILE_COLUMNS / 64)
#define A_LOADS ((TILE_ROWS + 63) / 64)

KERNEL(portable_product) {
    local Number a[STEP][TILE_ROWS + 4];  // padded, so that a warp's transposing stores spread over the banks
    local Four b[STEP][TILE_COLUMNS / 4];
    const Arguments my = ARGUMENTS;
    const Tile tile = tile_of_group(&my);
    const int thread = get_local_id(0), across = thread % 16, down = thread / 16;
    global const Number* matrix = my.b + start_of_b(&my, &tile);
    Place rows[A_LOADS];
    UNROLLED for (int i = 0; i < A_LOADS; i++) rows[i] = row_of_a(&my, &tile, 64 * i + thread / 4);
    Four sums[OWN_ROWS][OWN_FOURS] = {0};

    for (Index start = tile.start; start < tile.end; start += STEP) {
        UNROLLED for (int i = 0; i < A_LOADS; i++) {
            const int row = 64 * i + thread / 4, k = thread % 4 * 4;
            if (row < TILE_ROWS) {
                const Four x = four_of_a(&my, &tile, &rows[i], start + k);
                a[k][row] = x.x, a[k + 1][row] = x.y, a[k + 2][row] = x.z, a[k + 3][row] = x.w;
            }
        }
        UNROLLED for (int j = 0; j < TILE_COLUMNS; j += 16) {
            const Index k = start + down, column = tile.column + j + across;
            const bool exists = k < tile.end && column < my.columns;
            ((local Number*)b[down])[j + across] = exists ? matrix[k * my.b_strides[0] + column * my.b_strides[1]] : 0;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < STEP; k++)
            UNROLLED for (int i = 0; i < OWN_ROWS; i++)
                UNROLLED for (int j = 0; j < OWN_FOURS; j++)
                    sums[i][j] += a[k][down * OWN_ROWS + i] * b[k][16 * j + across];
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    UNROLLED for (int i = 0; i < OWN_ROWS; i++)
        if (tile.row + down * OWN_ROWS + i < my.rows)
            UNROLLED for (int j = 0; j < OWN_FOURS; j++)
                store_four(&my, &tile, down * OWN_ROWS + i, 64 * j + 4 * across, sums[i][j]);
}
