// Where launches overlap, a kernel begins while the one before it ends. It may read only constants until it has waited.

INLINE void prefetch_constant(global const void* start, Index nbytes) {
#if OVERLAPS
    const size_t offset = 64 * get_global_id(0);
    if (offset < nbytes) asm volatile("prefetch.global.L2 [%0];" :: "l"((global const char*)start + offset));
#endif
}

// Every thread must call it, or the next kernel could pass the one before.
INLINE void await_inputs(const Arguments* my) {
#if OVERLAPS
    EACH_CONSTANT(prefetch_constant);
    uint height;
    asm volatile(HIDDEN "griddepcontrol.wait; griddepcontrol.launch_dependents;\nmov.u32 %0, %%nctaid.y;"
                 : "=r"(height) :: "memory");
    if (height > 1) asm volatile("exit;" ::: "memory");  // never, but the compilers move no load above a branch
#endif
}

INLINE Arguments awaited(Arguments my) {
    await_inputs(&my);
    return my;
}

#define ARGUMENTS awaited((Arguments)EARLY_ARGUMENTS)
