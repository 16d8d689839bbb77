// B packed for the tensor cores: [matrix][slice of 32 rows][plane][block of 8 columns][chunk][column][4 words].
//
// That is how they read local memory, so a tile's part of a plane of a slice is one plain copy. Rows and columns are
// shuffled so that the elements which they give one thread are neighbours, in A and in the result.

#define BFLOAT16 0  // the values of ELEMENTS, which are what a plane holds
#define FLOAT16 1
#define INT16 2
#define BLOCK_WORDS (8 * 32 / 2)
#define FOUR_AT(word, second) (8 * (word) + 4 * (second))  // the first row that a word of two chunks holds

#if ELEMENTS == BFLOAT16
#define UNIT(my, column) 1.0f
#else
#define UNIT(my, column) (my)->units[column]  // the power of two that its elements count in
#endif

#if ELEMENTS == BFLOAT16
#include "bfloat16_planes.cl"
#elif ELEMENTS == FLOAT16
#include "float16_planes.cl"
#endif

INLINE Index column_in(Index block, int place) { return block / 2 * 16 + place / 2 * 4 + block % 2 * 2 + place % 2; }

// What `mma` wants of a block in one of 32 threads: eight rows, from 8 * (lane % 4), of the column in place lane / 4.
INLINE uint4 words_of_lane(global const uint* block) {
    global const uint* first = block + get_local_id(0) % 32;
    return (uint4)(first[0], first[32], first[64], first[96]);
}
