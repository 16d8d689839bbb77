// Writes new tokens into a KV cache: into a copy of it, or where it lies. A thread writes one element.
#include "indices.cl"

#define AT(name, token) my.name[batch * my.name##_strides[0] + head * my.name##_strides[1] + \
                                (token) * my.name##_strides[2] + feature * my.name##_strides[3]]

KERNEL(update_cache) {
    const Arguments my = ARGUMENTS;
    Index batch = get_global_id(0);
    if (batch >= my.written[0] * my.written[1] * my.written[2] * my.written[3]) return;
    const Index feature = peel(&batch, my.written[3]), token = peel(&batch, my.written[2]);
    const Index head = peel(&batch, my.written[1]);
    const long start = my.starts[batch * my.starts_strides[0]];
    if (my.added_tokens && (position_of(&my, start + my.added_tokens - 1, my.length) < 0 || start < 0)) return;
#if IN_PLACE
    AT(out, start + token) = AT(added, token);
#else
    const bool is_added = start <= token && token < start + my.added_tokens;
    AT(out, token) = is_added ? AT(added, token - start) : token < my.past_tokens ? AT(past, token) : 0;
#endif
}
