/* All that differs between operating systems, for the kernels. graphexec/system.py is its twin for Python. */
#pragma once
#include <stdint.h>
#include <stdlib.h>
#define SYSTEM static inline __attribute__((unused))

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <malloc.h>
#include <windows.h>
#include <ntsecapi.h>
#undef near  /* ordinary words in the kernels */
#undef far

typedef struct { SRWLOCK lock; CONDITION_VARIABLE wake; } Monitor;
SYSTEM void monitor_reset(Monitor *m) { InitializeSRWLock(&m->lock); InitializeConditionVariable(&m->wake); }
SYSTEM void monitor_enter(Monitor *m) { AcquireSRWLockExclusive(&m->lock); }
SYSTEM void monitor_leave(Monitor *m) { ReleaseSRWLockExclusive(&m->lock); }
SYSTEM void monitor_wait(Monitor *m) { SleepConditionVariableSRW(&m->wake, &m->lock, INFINITE, 0); }
SYSTEM void monitor_wake_all(Monitor *m) { WakeAllConditionVariable(&m->wake); }

SYSTEM int start_thread(void *(*run)(void *), void *argument) {
    HANDLE thread = CreateThread(NULL, 0, (LPTHREAD_START_ROUTINE)(void *)run, argument, 0, NULL);
    return thread && CloseHandle(thread);
}
SYSTEM void yield_thread(void) { SwitchToThread(); }
SYSTEM void call_in_forked_child(void (*hook)(void)) {}

SYSTEM void *allocate_aligned(int64_t size, int64_t alignment) { return _aligned_malloc(size ? size : 1, alignment); }
SYSTEM void free_aligned(void *p) { _aligned_free(p); }
SYSTEM void *map_pages(int64_t size) { return VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE); }
SYSTEM void unmap_pages(void *p, int64_t size) { VirtualFree(p, 0, MEM_RELEASE); }

SYSTEM int64_t nanoseconds(void) {
    LARGE_INTEGER ticks, per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&per_second);
    return ticks.QuadPart * (1e9 / per_second.QuadPart);
}
SYSTEM void fill_with_entropy(void *p, int64_t size) { RtlGenRandom(p, size); }

/* MinGW's own are the x87's, which reduce a large angle wrongly. These are the C runtime's. */
extern double (*__imp_sin)(double), (*__imp_cos)(double);
SYSTEM double sin_of_any(double x) { return __imp_sin(x); }
SYSTEM double cos_of_any(double x) { return __imp_cos(x); }

#else
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <time.h>

typedef struct { pthread_mutex_t lock; pthread_cond_t wake; } Monitor;
SYSTEM void monitor_reset(Monitor *m) { pthread_mutex_init(&m->lock, NULL); pthread_cond_init(&m->wake, NULL); }
SYSTEM void monitor_enter(Monitor *m) { pthread_mutex_lock(&m->lock); }
SYSTEM void monitor_leave(Monitor *m) { pthread_mutex_unlock(&m->lock); }
SYSTEM void monitor_wait(Monitor *m) { pthread_cond_wait(&m->wake, &m->lock); }
SYSTEM void monitor_wake_all(Monitor *m) { pthread_cond_broadcast(&m->wake); }

SYSTEM int start_thread(void *(*run)(void *), void *argument) {
    pthread_t thread;
    sigset_t everything, before;
    sigfillset(&everything);
    pthread_sigmask(SIG_SETMASK, &everything, &before);  /* signals belong to Python's threads */
    int error = pthread_create(&thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error) pthread_detach(thread);
    return !error;
}
SYSTEM void yield_thread(void) { sched_yield(); }
SYSTEM void call_in_forked_child(void (*hook)(void)) { pthread_atfork(NULL, NULL, hook); }

SYSTEM void *allocate_aligned(int64_t size, int64_t alignment) {
    void *p;
    return posix_memalign(&p, alignment, size ? size : 1) ? NULL : p;
}
SYSTEM void free_aligned(void *p) { free(p); }
SYSTEM void *map_pages(int64_t size) {
    void *p = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    return p == MAP_FAILED ? NULL : p;
}
SYSTEM void unmap_pages(void *p, int64_t size) { munmap(p, size); }

SYSTEM int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}
SYSTEM void fill_with_entropy(void *p, int64_t size) { getentropy(p, size); }

SYSTEM double sin_of_any(double x) { return __builtin_sin(x); }
SYSTEM double cos_of_any(double x) { return __builtin_cos(x); }
#endif

#ifdef MADV_HUGEPAGE
SYSTEM void advise_huge_pages(void *p, int64_t size) { madvise(p, size, MADV_HUGEPAGE); }
#else
SYSTEM void advise_huge_pages(void *p, int64_t size) {}
#endif

#ifdef __GLIBC__
#include <malloc.h>
SYSTEM void trim_heap(void) { malloc_trim(0); }
#else
SYSTEM void trim_heap(void) {}
#endif

#if defined(__x86_64__) && defined(__linux__)
#include <sys/syscall.h>
#include <unistd.h>
enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
SYSTEM int request_amx(void) { return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0; }
#else
SYSTEM int request_amx(void) { return 0; }
#endif

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
SYSTEM int has_arm_feature(int word, int bit, const char *name) { return getauxval(word) >> bit & 1; }
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
SYSTEM int has_arm_feature(int word, int bit, const char *name) {
    int present = 0;
    size_t size = sizeof present;
    return sysctlbyname(name, &present, &size, NULL, 0) == 0 && present;
}
#else
SYSTEM int has_arm_feature(int word, int bit, const char *name) { return 0; }
#endif
