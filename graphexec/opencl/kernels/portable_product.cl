// A tile of a product on any device. Steps of A and B pass through local memory to rows of 16 threads.
#include "product.cl"

#define OWN_ROWS (TILE_ROWS * 16 / THREADS)
#define OWN_FOURS (TILE_COLUMNS / 64)
#define A_LOADS ((OWN_ROWS + 3) / 4)
#define EACH_FOUR UNROLLED for (int i = 0; i < OWN_ROWS; i++) UNROLLED for (int j = 0; j < OWN_FOURS; j++)
#if OWN_FOURS > 1
#define SELDOM_USED volatile  // in registers, it would halve the groups that a GPU holds
#else
#define SELDOM_USED
#endif

KERNEL(portable_product) {
    local Number a[STEP][TILE_ROWS + 4];  // padded, so that a warp's transposing stores spread over the banks
    local Four b[STEP][TILE_COLUMNS / 4];
    const Arguments my = ARGUMENTS;
    const Tile tile = tile_of(&my, get_group_id(0), 0, 1);
    const int thread = get_local_id(0), across = thread % 16, down = thread / 16;
    global const Number* matrix = my.b + start_of_b(&my, &tile);
    Place rows[A_LOADS];
    UNROLLED for (int i = 0; i < A_LOADS; i++) rows[i] = row_of_a(&my, &tile, (THREADS * i + thread) / 4);
    Four sums[OWN_ROWS][OWN_FOURS] = {0};
    SELDOM_USED Four earlier[OWN_ROWS][OWN_FOURS];
    EACH_FOUR earlier[i][j] = 0;

    for (Index start = tile.start; start < tile.end; start += STEP) {
        UNROLLED for (int i = 0; i < A_LOADS; i++) {
            const int row = (THREADS * i + thread) / 4, k = thread % 4 * 4;
            if (row < TILE_ROWS) {
                const Four x = four_of_a(&my, &tile, &rows[i], start + k);
                a[k][row] = x.x, a[k + 1][row] = x.y, a[k + 2][row] = x.z, a[k + 3][row] = x.w;
            }
        }
        UNROLLED for (int i = 0; i < STEP; i += THREADS / 16)
            UNROLLED for (int j = 0; j < TILE_COLUMNS; j += 16) {
                const Index k = start + i + down, column = tile.column + j + across;
                const bool exists = k < tile.end && column < my.columns;
                const Number x = exists ? matrix[k * my.b_strides[0] + column * my.b_strides[1]] : 0;
                ((local Number*)b[i + down])[j + across] = x;
            }
        barrier(CLK_LOCAL_MEM_FENCE);
#if NVIDIA  // which gains a tenth by it. Compilers for CPUs would only take longer.
        UNROLLED
#endif
        for (int k = 0; k < STEP; k++) EACH_FOUR sums[i][j] += a[k][down * OWN_ROWS + i] * b[k][16 * j + across];
        if (my.depth > LONGEST_SUM && start % LONGEST_SUM == LONGEST_SUM - STEP)
            EACH_FOUR earlier[i][j] += sums[i][j], sums[i][j] = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    EACH_FOUR if (tile.row + down * OWN_ROWS + i < my.rows)
        store_four(&my, finish_four(&my, &tile, down * OWN_ROWS + i, 64 * j + 4 * across, earlier[i][j] + sums[i][j]));
}
