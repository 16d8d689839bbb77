"""The process's one thread pool. The caller is worker 0, and a step ends when its tasks are done.

Each worker has a range of tasks in one word, on a cache line of its own. The owner takes from the front and
idle workers steal from the back, by compare-and-swap. A worker reads the step only after it has claimed a task,
and a step cannot end while a task is claimed, so a late worker never sees a finished one.

One caller has the pool at a time. The others run their steps on their own threads meanwhile.
"""
from libc.string cimport memset
from posix.signal cimport SIG_SETMASK, sigfillset, sigset_t

from .kernel cimport Task, Worker, share
from .system cimport (
    EXACT_FLOATS, FLUSHED_FLOATS, atomic_add, atomic_get, atomic_replace, atomic_set, enter_float_mode, nanoseconds,
    relax,
)


cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass
    int pthread_create(pthread_t*, void*, void* (*)(void*) noexcept nogil, void*)
    int pthread_detach(pthread_t)
    int pthread_sigmask(int, const sigset_t*, sigset_t*)
    int pthread_atfork(void*, void*, void (*)() noexcept nogil)
    int pthread_mutex_init(pthread_mutex_t*, void*)
    int pthread_mutex_lock(pthread_mutex_t*)
    int pthread_mutex_unlock(pthread_mutex_t*)
    int pthread_cond_init(pthread_cond_t*, void*)
    int pthread_cond_wait(pthread_cond_t*, pthread_mutex_t*)
    int pthread_cond_broadcast(pthread_cond_t*)
    int sched_yield()

cdef enum:
    SPIN_NANOSECONDS = 500_000  # bridges the Python between two runs, and no more
    POLL_NANOSECONDS = 100_000_000
    SPINS_PER_YIELD = 1024  # if threads outnumber cores, let the one with the work run
    # A range is [threads of the step : 15 bits | end : 24 | front : 24].
    TASK_BITS = 24
    MOST_TASKS = (1 << 24) - 1


cdef struct Line:
    Int value
    char padding[120]  # CPUs fetch cache lines in pairs


cdef struct Step:
    Task task
    const void* arguments
    Caller* caller
    Int first
    Int float_mode
    Int serial


cdef struct Pool:
    Line ranges[MOST_THREADS]
    Line epoch  # counts steps; idle workers watch it
    Step step
    Line padding
    Line done
    Line wanted  # the threads of the run that has the pool; 0 if it is free
    Line sleepers
    Int started
    pthread_mutex_t lock
    pthread_cond_t wake


cdef Pool pool


cdef void reset() noexcept nogil:
    memset(&pool, 0, sizeof(pool))
    pool.started = 1
    pthread_mutex_init(&pool.lock, NULL)
    pthread_cond_init(&pool.wake, NULL)


reset()
pthread_atfork(NULL, NULL, reset)  # the child has none of the threads


cdef inline Int claim(Int me, Int owner) noexcept nogil:
    """A task from the range of `owner`, or -1."""
    cdef Int* word = &pool.ranges[owner].value
    cdef Int seen, front, end
    while True:
        seen = atomic_get(word)
        front, end = seen & MOST_TASKS, seen >> TASK_BITS & MOST_TASKS
        if front == end or me >= seen >> 2 * TASK_BITS:
            return -1
        if me == owner:
            if atomic_replace(word, seen, seen + 1):
                return front
        elif atomic_replace(word, seen, seen - (1 << TASK_BITS)):
            return end - 1


cdef inline void poll(Caller* caller) noexcept nogil:
    if not caller.should_stop:
        return
    cdef Int now = nanoseconds()
    if now > caller.next_poll:
        if caller.next_poll and caller.should_stop(caller.context):
            atomic_set(&caller.stopped, 1)
        caller.next_poll = now + POLL_NANOSECONDS


cdef void work(Int me, Int threads, Worker* worker, Int* serial) noexcept nogil:
    """Run this worker's tasks, then whatever can be stolen."""
    cdef Step* step = &pool.step
    cdef Int turn, owner, task, finished
    for turn in range(threads):
        owner, finished = (me + turn) % threads, 0
        while True:
            task = claim(me, owner)
            if task < 0:
                break
            if serial[0] != step.serial:
                serial[0], worker.holds, worker.fault = step.serial, -1, &step.caller.fault
                worker.scratch = step.caller.scratch + me * step.caller.scratch_stride
                enter_float_mode(step.float_mode)
            if not atomic_get(&step.caller.stopped):
                step.task(step.arguments, step.first + task, worker)
            if me == 0:
                poll(step.caller)
            finished += 1
        if finished:
            atomic_add(&pool.done.value, finished)


cdef void sleep_until_wanted(Int me) noexcept nogil:
    pthread_mutex_lock(&pool.lock)
    atomic_add(&pool.sleepers.value, 1)
    while atomic_add(&pool.wanted.value, 0) <= me:
        pthread_cond_wait(&pool.wake, &pool.lock)
    atomic_add(&pool.sleepers.value, -1)
    pthread_mutex_unlock(&pool.lock)


cdef void* serve(void* identity) noexcept nogil:
    cdef Int me = <Int>identity, seen = 0, serial = 0, spins = 0, last_wanted = nanoseconds(), epoch, threads
    cdef Worker worker
    while True:
        epoch = atomic_get(&pool.epoch.value)
        threads = epoch & (2 * MOST_THREADS - 1)
        if epoch != seen and me < threads:
            seen, spins, last_wanted = epoch, 0, 0
            work(me, threads, &worker, &serial)
            continue
        relax()
        spins += 1
        if spins % SPINS_PER_YIELD == 0:
            sched_yield()
            if last_wanted == 0 or me < atomic_get(&pool.wanted.value):
                last_wanted = nanoseconds()
            elif nanoseconds() - last_wanted > SPIN_NANOSECONDS:
                sleep_until_wanted(me)
                last_wanted = 0


cdef void start_threads(Int count) noexcept nogil:
    """If the OS refuses a thread, the others steal its tasks."""
    cdef pthread_t thread
    cdef sigset_t everything, before
    sigfillset(&everything)
    pthread_sigmask(SIG_SETMASK, &everything, &before)  # signals belong to Python's threads
    while pool.started < count and pthread_create(&thread, NULL, serve, <void*>pool.started) == 0:
        pthread_detach(thread)
        pool.started += 1
    pthread_sigmask(SIG_SETMASK, &before, NULL)


cdef bint enter_pool(Caller* caller) noexcept nogil:
    if not caller.owns_pool and atomic_replace(&pool.wanted.value, 0, caller.threads):
        caller.owns_pool = True
        if pool.started < caller.threads:
            start_threads(caller.threads)
        if atomic_add(&pool.sleepers.value, 0):
            pthread_mutex_lock(&pool.lock)
            pthread_cond_broadcast(&pool.wake)
            pthread_mutex_unlock(&pool.lock)
    return caller.owns_pool


cdef void leave_pool(Caller* caller) noexcept nogil:
    if caller.owns_pool:
        caller.owns_pool = False
        atomic_set(&pool.wanted.value, 0)


cdef void share_out(Caller* caller, const Launch* launch, const void* arguments, Int first, Int tasks) noexcept nogil:
    cdef Int threads = min(caller.threads, tasks), serial = 0, spins = 0, owner, front, end
    cdef Worker worker
    pool.step = Step(
        launch.task, arguments, caller, first, FLUSHED_FLOATS if launch.flushes else EXACT_FLOATS, pool.step.serial + 1
    )
    atomic_set(&pool.done.value, 0)
    for owner in range(threads):
        front, end = share(tasks, owner, threads), share(tasks, owner + 1, threads)
        atomic_set(&pool.ranges[owner].value, (threads << TASK_BITS | end) << TASK_BITS | front)
    atomic_set(&pool.epoch.value, pool.step.serial * 2 * MOST_THREADS + threads)
    work(0, threads, &worker, &serial)
    while atomic_get(&pool.done.value) < tasks:
        relax()
        spins += 1
        if spins % SPINS_PER_YIELD == 0:
            sched_yield()


cdef void run_step(Caller* caller, const Launch* launch, const void* arguments) noexcept nogil:
    cdef Worker worker
    cdef Int task = 0, wave = launch.wave or MOST_TASKS
    if launch.tasks > 1 and caller.threads > 1 and enter_pool(caller):
        while task < launch.tasks and not caller.stopped:
            share_out(caller, launch, arguments, task, min(launch.tasks - task, wave))
            task += wave
        return
    worker = Worker(caller.scratch, -1, &caller.fault)
    enter_float_mode(FLUSHED_FLOATS if launch.flushes else EXACT_FLOATS)
    while task < launch.tasks and not caller.stopped:
        launch.task(arguments, task, &worker)
        task += 1
        if launch.tasks > 1:
            poll(caller)
