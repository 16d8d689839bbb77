"""Threads, memory, time and the like, from whichever operating system this is."""
from libc.stdint cimport int64_t


cdef extern from "system.h" nogil:
    ctypedef struct Monitor:  # a lock and its condition
        pass
    void monitor_reset(Monitor*)
    void monitor_enter(Monitor*)
    void monitor_leave(Monitor*)
    void monitor_wait(Monitor*)
    void monitor_wake_all(Monitor*)

    bint start_thread(void* (*run)(void*) noexcept nogil, void* argument)
    void yield_thread()
    void call_in_forked_child(void (*hook)() noexcept nogil)

    void* allocate_aligned(int64_t size, int64_t alignment)  # NULL if there is no room
    void free_aligned(void*)
    void* map_pages(int64_t size)  # likewise
    void unmap_pages(void*, int64_t size)
    void advise_huge_pages(void*, int64_t size)
    void trim_heap()  # glibc keeps the pages of freed blocks, and gives them back only on request

    int64_t nanoseconds()
    void fill_with_entropy(void*, int64_t size)  # of at most 256 bytes

    double sin_of_any(double)  # angle, however large
    double cos_of_any(double)

    bint request_amx()  # whether the OS lets this process use AMX from now on
    bint has_arm_feature(int word, int bit, const char* name)  # as Linux and as macOS ask for it; false off Arm
