// A tile of a product on NVIDIA's tensor cores: in scaled float16 (row_scales.cl), or in planes of float16
// (step_scales.cl) or of bfloat16.
//
// Each warp makes 16 rows. A thread reads its own elements of A straight into registers, one step early. Packed B
// comes through a ring of STAGES panels in local memory. A step runs from `start_step` to `end_step`.
// Where tiles are few, TEAMS of warps in each of a CLUSTER of groups share one. Each takes a part of the depth, and
// then a part of the post-ops. Where they are many, a group PERSISTS: it begins to read a tile before it stores
// the last.
// (Reading further ahead gains nothing, since a wait for one load is a wait for all. Deeper steps do.)
#include "product.cl"
#include "packed.cl"

#define MEMBERS (THREADS / TEAMS)
#define MEMBER ((int)((uint)get_local_id(0) % MEMBERS))
#define SHARERS (TEAMS * CLUSTER)
#define A_PLANES (ELEMENTS == BFLOAT16 ? 3 : RING_PLANES)
#define PLANE_BYTES (TILE_COLUMNS / 8 * BLOCK_WORDS * 4)  // of a tile's part of a slice
#define K_SLICES (STEP / 32)
#define SIXTEENS (STEP / 16)
#define SUMS (TILE_COLUMNS / 2)  // each four are two columns of the thread's upper row, then the same of its lower row
#define FOURS (SUMS / 4)
#define GROUP_FOURS ((FOURS + CLUSTER - 1) / CLUSTER)  // that one group finishes
#define OWN_FOURS ((GROUP_FOURS + TEAMS - 1) / TEAMS)
#define FOURS_AT_ONCE 8  // whose post-ops' operands are all asked for before any is stored, so that the waits overlap
#define OPENS_EARLY (OVERLAPS && CONSTANT_B)  // so that the weights are there before A is
#define ADDRESS(pointer) ((uint)(size_t)(pointer))

#if PERSISTS  // in all, GROUPS take turns at the tiles
#define TILES_FROM(my, group) CEIL_DIV((my)->tiles - (group), GROUPS)
#else
#define TILES_FROM(my, group) 1
#endif

// A ring's turns count the steps of all the group's tiles.
typedef struct { const Arguments* my; Tile first; uint steps, count, number; } Turn;

INLINE Turn later(Turn turn, int by) {
    turn.number += by;
    return turn;
}

#ifndef BLOCK
typedef struct { global const uint* first; Index plane_step; } Slices;  // a tile's part of one step of packed B

INLINE Slices slices_of(Turn turn) {
    const Arguments* my = turn.my;
    const Index later_tiles = PERSISTS ? turn.number / turn.steps : 0;
    const Tile tile = PERSISTS ? tile_of(my, get_group_id(0) + later_tiles * GROUPS, 0, 1) : turn.first;
    const Index slice = tile.start / 32 + (turn.number - later_tiles * turn.steps) * K_SLICES;
    return (Slices){my->b + start_of_b(my, &tile) + slice * PLANES * my->plane_step + tile.column * 16, my->plane_step};
}

INLINE global const uint* plane_at(Slices b, int slice, int plane) {
    return b.first + (slice * PLANES + plane) * b.plane_step;
}
#endif

#include "warp.cl"
#if TENSOR_CORES == HOPPER
#include "wgmma.cl"
#else
#include "mma.cl"
#endif

#if CLUSTER > 1
#include "cluster.cl"
#else
#define RANK 0
#endif

INLINE float largest_of(const float4 x[][2], int row) {
    float4 four = fabs(x[0][row]);
    UNROLLED for (int i = 1; i < SIXTEENS; i++) four = fmax(four, fabs(x[i][row]));
    return fmax(fmax(four.x, four.y), fmax(four.z, four.w));
}

#if ELEMENTS == BFLOAT16
typedef struct { float units[2]; } RowState;
#define FIRST_ROW_STATE {{1, 1}}

INLINE void convert_step(uint4 a[][SIXTEENS], const float4 x[][2], RowState* state, float* sums, Turn turn) {
    UNROLLED for (int plane = 0; plane < A_PLANES; plane++)
        UNROLLED for (int i = 0; i < SIXTEENS; i++) a[plane][i] = planes_of(x[i][0], x[i][1], plane);
}
#elif PLANES == 1
#include "row_scales.cl"
#else
#include "step_scales.cl"
#endif

#if NARROW_A
typedef uint2 Stored;
#else
typedef float4 Stored;
#endif

// A thread's elements of a step: eight of every 32, from each of its two rows.
INLINE void read_step(Stored x[][2], const Arguments* my, const Tile* tile, const Place* rows, uint step) {
    UNROLLED for (int slice = 0; slice < K_SLICES; slice++)
        UNROLLED for (int row = 0; row < 2; row++) {
            const Index k = tile->start + step * STEP + 32 * slice + FOUR_AT(MEMBER % 4, 0);
#if NEIGHBOURS == 8
            Index offset;
            const bool exists = find(my, &rows[row], k, &offset) & (k < tile->end);
            global const Stored* fours = (global const Stored*)(my->a + offset);
#if NARROW_A
            const uint4 eight = exists ? *(global const uint4*)fours : (uint4)0;
#else
            const float8 eight = exists ? (float8)(fours[0], fours[1]) : (float8)0;
#endif
            x[2 * slice][row] = eight.lo;
            x[2 * slice + 1][row] = eight.hi;
#else
            UNROLLED for (int i = 0; i < 2; i++) x[2 * slice + i][row] = four_of_a(my, tile, &rows[row], k + 4 * i);
#endif
        }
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

INLINE float4 four_of(const Arguments* my, const Tile* tile, const float* sums, const RowState* state, int four) {
    const float* own = sums + four / 2 * 8 + four % 2 * 2;
    const float4 x = (float4)(own[0], own[1], own[4], own[5]);
#if ELEMENTS == BFLOAT16
    return x;
#else
    const Index unit = start_of_b(my, tile) / my->words_per_unit + tile->column + column_of_four(four);
    return unscaled(x, *(global const float4*)(my->units + unit), state, four % 2);
#endif
}

// Each sharer's part of the sums that this group finishes.
typedef struct {
    float4 fours[SHARERS > 1 ? GROUP_FOURS : 1][SHARERS][SHARERS > 1 ? MEMBERS : 1];
    ulong arrived;
} Shares;

INLINE void finish_tile(const Arguments* my, const Tile* tile, const float* sums, const RowState* state,
                        local Shares* shares, int team) {
#if CLUSTER > 1
    UNROLLED for (int four = 0; four < FOURS; four++) {
        local float4* target = &shares->fours[four / CLUSTER][RANK * TEAMS + team][MEMBER];
        send(four_of(my, tile, sums, state, four), four % CLUSTER, target, &shares->arrived);
    }
    await(&shares->arrived, 0);
#elif TEAMS > 1
    UNROLLED for (int four = 0; four < FOURS; four++)
        shares->fours[four][team][MEMBER] = four_of(my, tile, sums, state, four);
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    if (tile->row + row_of_four(0) >= my->rows) return;
    UNROLLED for (int start = 0; start < OWN_FOURS; start += FOURS_AT_ONCE) {
        Finished finished[FOURS_AT_ONCE];
        UNROLLED for (int i = 0; i < FOURS_AT_ONCE; i++) {
            if (start + i >= OWN_FOURS) continue;
            const int slot = (start + i) * TEAMS + team, four = slot * CLUSTER + RANK;
#if SHARERS > 1
            if (FOURS % SHARERS && four >= FOURS) {
                finished[i].existing = 0;
                continue;
            }
            float4 sum = shares->fours[slot][0][MEMBER];
            UNROLLED for (int other = 1; other < SHARERS; other++) sum += shares->fours[slot][other][MEMBER];
#else
            const float4 sum = four_of(my, tile, sums, state, four);
#endif
            finished[i] = finish_four(my, tile, row_of_four(four), column_of_four(four), sum);
        }
        UNROLLED for (int i = 0; i < FOURS_AT_ONCE; i++)
            if (start + i < OWN_FOURS) store_four(my, finished[i]);
    }
}

KERNEL(tensor_product) {
    local Ring rings[TEAMS];
    local Shares shares;
    const Arguments my = EARLY_ARGUMENTS;
    const int team = team_of_thread();
    Index group = get_group_id(0);
    Tile tile = tile_of(&my, group, team, TEAMS);
    const uint steps = CEIL_DIV(tile.end - tile.start, STEP);
    Turn turn = {&my, tile, steps, steps * TILES_FROM(&my, group), 0};
    Place rows[2] = {row_of_a(&my, &tile, row_of_four(0)), row_of_a(&my, &tile, row_of_four(1))};
    if (OPENS_EARLY) open_ring(rings + team, turn);
#if CLUSTER > 1
    open_cluster(&shares.arrived, CEIL_DIV(FOURS - RANK, CLUSTER) * sizeof(shares.fours[0]));
#endif
    await_inputs(&my);
    Stored x[SIXTEENS][2];
    read_step(x, &my, &tile, rows, 0);
    if (!OPENS_EARLY) open_ring(rings + team, turn);

    _Pragma("unroll 1") do {
        RowState state = FIRST_ROW_STATE;
        float sums[SUMS] = {0};
#if A_PLANES == 1
        float* const partial = sums;
#else
        float partial[SUMS] = {0};  // for float32's accuracy, each step starts afresh and is added outside
#endif
        _Pragma("unroll 1") for (uint step = 0; step < steps; step++, turn.number++) {
            uint4 a[A_PLANES][SIXTEENS];
            convert_step(a, x, &state, sums, turn);
            start_step(partial, a, rings + team, turn);
            read_step(x, &my, &tile, rows, step + 1);
            end_step(partial, a, rings + team, turn);
#if A_PLANES > 1
            UNROLLED for (int i = 0; i < SUMS; i++) sums[i] += partial[i] * state.units[i / 2 % 2];
#endif
        }
        const Tile summed = tile;
#if PERSISTS
        group += GROUPS;
        tile = tile_of(&my, min(group, my.tiles - 1), 0, 1);
        UNROLLED for (int row = 0; row < 2; row++) rows[row] = row_of_a(&my, &tile, row_of_four(row));
        read_step(x, &my, &tile, rows, 0);
#endif
        finish_tile(&my, &summed, sums, &state, &shares, team);
        if (PERSISTS) asm volatile("bar.warp.sync -1;" ::: "memory");
    } while (PERSISTS && TILES_FROM(&my, group));
}
