// A tile of a product on NVIDIA's tensor cores, in scaled float16 (row_scales.cl) or in planes of bfloat16 (planes.cl).
//
// Each warp makes 16 rows. A thread reads its own elements of A straight into registers, one step early. Packed B
// comes through a ring of STAGES panels in local memory. A step runs from `start_step` to `end_step`.
// Where tiles are few, TEAMS of warps share one. Each takes a part of the depth, and then a part of the post-ops.
// (Reading further ahead gains nothing, since a wait for one load is a wait for all. Deeper steps do.)
#include "product.cl"

#define MEMBERS (THREADS / TEAMS)
#define MEMBER ((int)((uint)get_local_id(0) % MEMBERS))
#define A_PLANES (FLOAT16 ? 1 : 3)
#define PLANE_BYTES (8 * 32 * 2)  // of a block of a slice
#define K_SLICE_BYTES (TILE_COLUMNS / 8 * PLANES * PLANE_BYTES)
#define K_SLICES (STEP / 32)
#define SIXTEENS (STEP / 16)
#define SUMS (TILE_COLUMNS / 2)  // each four are two columns of the thread's upper row, then the same of its lower row
#define FOURS (SUMS / 4)  // a multiple of TEAMS
#define FOURS_AT_ONCE 8  // whose post-ops' operands are all asked for before any is stored, so that the waits overlap
#define OPENS_EARLY (OVERLAPS && CONSTANT_B)  // so that the weights are there before A is
#define ADDRESS(pointer) ((uint)(size_t)(pointer))

// The smallest products first, since tensor cores round their sums towards zero.
#define EACH_PAIR_OF_PLANES(left, right)                        \
    UNROLLED for (int rank = A_PLANES - 1; rank >= 0; rank--)   \
        UNROLLED for (int right = 0, left = rank; right < PLANES; right++, left--) if (left >= 0)

typedef struct { global const uint* first; Index stride; uint steps; } KSlices;  // a tile's part of packed B

INLINE global const uint* k_slice_of(const KSlices* b, uint step, int slice) {
    return b->first + ((Index)step * K_SLICES + slice) * b->stride;
}

#if TENSOR_CORES == HOPPER
#include "wgmma.cl"
#else
#include "mma.cl"
#endif

#if FLOAT16
#include "row_scales.cl"
#define WORD_OF(x, row, plane) float16_pair(x * scales[row])
#else
#include "planes.cl"
#define WORD_OF(x, row, plane) plane_of(x, plane)
#endif

// A thread's elements of a step: four of every sixteen, from each of its two rows.
INLINE void read_step(float4 x[][2], const Arguments* my, const Tile* tile, const Place* rows, uint step) {
    const Index k = tile->start + step * STEP + MEMBER % 4 * 4;
    UNROLLED for (int i = 0; i < SIXTEENS; i++)
        UNROLLED for (int row = 0; row < 2; row++) x[i][row] = four_of_a(my, tile, &rows[row], k + 16 * i);
}

// The compiler keeps in uniform registers what it knows that a whole warp agrees on.
INLINE int team_of_thread() {
    int team = 0;
    const uint own = get_local_id(0) / MEMBERS;
    if (TEAMS > 1) asm volatile("shfl.sync.idx.b32 %0, %1, 0, 31, -1;" : "=r"(team) : "r"(own));
    return team;
}

// A thread's results come in fours: of each sixteen columns, one in its upper row and one in its lower.
INLINE int row_of_four(int four) { return MEMBER / 32 * 16 + MEMBER % 32 / 4 + four % 2 * 8; }
INLINE int column_of_four(int four) { return four / 2 * 16 + MEMBER % 4 * 4; }

INLINE float4 four_of(const Arguments* my, const Tile* tile, const float* sums, const float* scales, int four) {
    const float* own = sums + four / 2 * 8 + four % 2 * 2;
    const float4 x = (float4)(own[0], own[1], own[4], own[5]);
#if FLOAT16
    const Index unit = start_of_b(my, tile) / my->words_per_unit + tile->column + column_of_four(four);
    return x * *(global const float4*)(my->units + unit) * inverse_of_power(scales[four % 2]);
#else
    return x;
#endif
}

KERNEL(tensor_product) {
    local Ring rings[TEAMS];
    const Arguments my = EARLY_ARGUMENTS;
    const int team = team_of_thread();
    const Tile tile = tile_of_group(&my, team, TEAMS);
    const Index first = start_of_b(&my, &tile) + tile.start / 32 * my.b_strides[0] + tile.column * 16 * PLANES;
    const KSlices b = {my.b + first, my.b_strides[0], CEIL_DIV(tile.end - tile.start, STEP)};
    const Place rows[2] = {row_of_a(&my, &tile, row_of_four(0)), row_of_a(&my, &tile, row_of_four(1))};
    if (OPENS_EARLY) open_ring(rings + team, &b);
    await_inputs(&my);
    float4 x[SIXTEENS][2];
    read_step(x, &my, &tile, rows, 0);
    if (!OPENS_EARLY) open_ring(rings + team, &b);

    float sums[SUMS] = {0};
#if FLOAT16
    float scales[2] = {FIRST_SCALE, FIRST_SCALE}, *const partial = sums;
#else
    float partial[SUMS] = {0}, *const scales = 0;  // for float32's accuracy, each step starts afresh and is added here
#endif
    _Pragma("unroll 1") for (uint step = 0; step < b.steps; step++) {
#if FLOAT16
        lower_scales(scales, sums, x);
#endif
        uint4 a[A_PLANES][SIXTEENS];
        UNROLLED for (int plane = 0; plane < A_PLANES; plane++)
            UNROLLED for (int i = 0; i < SIXTEENS; i++)
                a[plane][i] = (uint4)(WORD_OF(x[i][0].xy, 0, plane), WORD_OF(x[i][1].xy, 1, plane),
                                      WORD_OF(x[i][0].zw, 0, plane), WORD_OF(x[i][1].zw, 1, plane));
        start_step(partial, a, rings + team, &b, step);
        read_step(x, &my, &tile, rows, step + 1);
        end_step(partial, a, rings + team, &b, step);
        if (!FLOAT16) UNROLLED for (int i = 0; i < SUMS; i++) sums[i] += partial[i];
    }

#if TEAMS > 1
    local float4 shares[FOURS][TEAMS][MEMBERS];
    UNROLLED for (int four = 0; four < FOURS; four++)
        shares[four][team][MEMBER] = four_of(&my, &tile, sums, scales, four);
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    if (tile.row + row_of_four(0) >= my.rows) return;
    UNROLLED for (int start = 0; start < FOURS / TEAMS; start += FOURS_AT_ONCE) {
        Finished finished[FOURS_AT_ONCE];
        UNROLLED for (int i = 0; i < FOURS_AT_ONCE; i++) {
            if (start + i >= FOURS / TEAMS) continue;
            const int four = (start + i) * TEAMS + team;
#if TEAMS > 1
            float4 sum = shares[four][0][MEMBER];
            UNROLLED for (int other = 1; other < TEAMS; other++) sum += shares[four][other][MEMBER];
#else
            const float4 sum = four_of(&my, &tile, sums, scales, four);
#endif
            finished[i] = finish_four(&my, &tile, row_of_four(four), column_of_four(four), sum);
        }
        UNROLLED for (int i = 0; i < FOURS_AT_ONCE; i++)
            if (start + i < FOURS / TEAMS) store_four(&my, finished[i]);
    }
}
