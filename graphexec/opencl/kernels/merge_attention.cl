// Merges the partials of an attention whose keys were split. A group takes a row, and each thread four of its features.
#include "attention.cl"
#include "attention_results.cl"

KERNEL(merge_attention) {
    const Arguments my = ARGUMENTS;
    const int feature = 4 * get_local_id(0);
    if (feature >= FEATURES) return;
    const Row row = row_of(&my, get_group_id(0), 0);
    Partial partials[KEY_SPLITS];
    UNROLLED for (int split = 0; split < KEY_SPLITS; split++) {
        global const float* own = my.partials + (row.number * KEY_SPLITS + split) * (FEATURES + 4);
        partials[split] = (Partial){*(global const float4*)(own + feature), own[FEATURES], own[FEATURES + 1]};
    }
    Partial whole = merged(partials, KEY_SPLITS);
    if (is_spoiled(whole)) whole.sums = weighted_values(&my, &row, feature, whole.largest);
    store_result(&my, &row, feature, whole);
}
