"""The process's one thread pool. The caller is worker 0. It hands out a phase, which is one step or several that are
independent, and waits until all their tasks are done.

Each worker has a range of tasks in one word, on a cache line of its own. The owner takes from the front and
idle workers steal from the back, by compare-and-swap. A worker reads the phase only after it has claimed a task,
and a phase cannot end while a task is claimed, so a late worker never sees a finished one.

One caller has the pool at a time. The others run their steps on their own threads meanwhile.
"""
from libc.string cimport memset

from .kernel cimport Worker, share
from .processor cimport (
    EXACT_FLOATS, FLUSHED_FLOATS, atomic_add, atomic_get, atomic_replace, atomic_set, enter_float_mode,
)
from .read_ahead cimport ReadAhead, share_of_weights, wait_a_moment
from .system cimport (
    Monitor, call_in_forked_child, monitor_enter, monitor_leave, monitor_reset, monitor_wait, monitor_wake_all,
    nanoseconds, start_thread, yield_thread,
)

cdef enum:
    SPIN_NANOSECONDS = 500_000  # bridges the Python between two runs, and no more
    POLL_NANOSECONDS = 100_000_000
    SPINS_PER_YIELD = 1024  # if threads outnumber cores, let the one with the work run
    # A range is [ticket : 23 bits | end : 20 | front : 20], and a ticket is [serial : 14 | threads : 9].
    TASK_BITS = 20
    TASK_MASK = (1 << 20) - 1
    THREAD_BITS = 9
    TICKET_MASK = (1 << 23) - 1
    LONGEST_WAVE = TASK_MASK // MOST_SIDE_BY_SIDE


cdef struct Line:
    Int value
    char padding[120]  # CPUs fetch cache lines in pairs


cdef struct Range:
    Int unclaimed
    Int unfinished  # a count
    char padding[112]


cdef struct Phase:
    Launch* launches
    Int count
    Int wave  # which one; most steps have a single wave
    Int threads
    Caller* caller
    Int serial


cdef struct Tasks:  # some of a step's
    Int first
    Int count


cdef struct Pool:
    Range ranges[MOST_THREADS]
    Line ticket  # of the latest phase; idle workers watch it
    Phase phase
    Line padding
    Line wanted  # the threads of the run that has the pool; 0 if it is free
    Line sleepers
    Int started
    Monitor sleep


cdef Pool pool


cdef void reset() noexcept nogil:
    memset(&pool, 0, sizeof(pool))
    pool.started = 1
    monitor_reset(&pool.sleep)


reset()
call_in_forked_child(reset)  # the child has none of the threads


cdef inline Tasks tasks_in_wave(const Launch* launch, Int wave) noexcept nogil:
    cdef Int length = launch.wave or LONGEST_WAVE
    return Tasks(wave * length, max(min(launch.tasks - wave * length, length), 0))


cdef inline Tasks share_of_step(const Phase* phase, Int step, Int owner, Int* taken) noexcept nogil:
    """A worker has the same part of every wide step, so its rows stay in its cache. Narrow ones take the next seats."""
    cdef Tasks tasks = tasks_in_wave(phase.launches + step, phase.wave)
    cdef Int first, seat
    if tasks.count >= phase.threads:
        first = share(tasks.count, owner, phase.threads)
        return Tasks(tasks.first + first, share(tasks.count, owner + 1, phase.threads) - first)
    seat = (owner + phase.threads - taken[0]) % phase.threads
    taken[0] = (taken[0] + tasks.count) % phase.threads
    return Tasks(tasks.first + seat, seat < tasks.count)


cdef inline Int claim(Int me, Int owner, Int ticket) noexcept nogil:
    """A place in the range of `owner`, or -1."""
    cdef Int* word = &pool.ranges[owner].unclaimed
    cdef Int seen, front, end
    while True:
        seen = atomic_add(word, 0) if me == owner else atomic_get(word)  # adding gets the line ready for writing
        front, end = seen & TASK_MASK, seen >> TASK_BITS & TASK_MASK
        if front == end or seen >> 2 * TASK_BITS != ticket:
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


cdef inline Worker begin_step(const Caller* caller, Launch* launch, Int me) noexcept nogil:
    enter_float_mode(FLUSHED_FLOATS if launch.flushes else EXACT_FLOATS)
    return Worker(caller.scratch + me * caller.scratch_stride, -1, &launch.fault)


cdef inline void run_task(Int me, Int owner, Int place, Worker* worker, Int* last_step) noexcept nogil:
    cdef const Phase* phase = &pool.phase
    cdef Int step = 0, taken = 0
    cdef Tasks tasks = share_of_step(phase, 0, owner, &taken)
    while place >= tasks.count:
        step, place = step + 1, place - tasks.count
        tasks = share_of_step(phase, step, owner, &taken)
    cdef Launch* launch = phase.launches + step
    if last_step[0] != phase.serial * MOST_SIDE_BY_SIDE + step:
        last_step[0], worker[0] = phase.serial * MOST_SIDE_BY_SIDE + step, begin_step(phase.caller, launch, me)
    if not atomic_get(&phase.caller.stopped):
        launch.task(launch.arguments, tasks.first + place, worker)
    if me == 0:
        poll(phase.caller)


cdef ReadAhead work(Int me, Int ticket) noexcept nogil:
    """Run this worker's tasks, then whatever can be stolen. Returns what to fetch until the next phase."""
    cdef const Phase* phase = &pool.phase
    cdef ReadAhead ahead = ReadAhead(NULL, 0)
    cdef Int threads = ticket & (1 << THREAD_BITS) - 1, last_step = -1, turn, owner, place, finished
    cdef Worker worker
    for turn in range(threads):
        owner, finished = (me + turn) % threads, 0
        while True:
            place = claim(me, owner, ticket)
            if place < 0:
                break
            run_task(me, owner, place, &worker, &last_step)
            finished += 1
        if finished:
            ahead = share_of_weights(phase.launches[phase.count - 1].next_with_weights, me, phase.caller.threads)
            atomic_add(&pool.ranges[owner].unfinished, -finished)
        if atomic_get(&pool.ticket.value) != ticket:
            break
    return ahead


cdef void sleep_until_wanted(Int me) noexcept nogil:
    monitor_enter(&pool.sleep)
    atomic_add(&pool.sleepers.value, 1)
    while atomic_add(&pool.wanted.value, 0) <= me:
        monitor_wait(&pool.sleep)
    atomic_add(&pool.sleepers.value, -1)
    monitor_leave(&pool.sleep)


cdef void* serve(void* identity) noexcept nogil:
    cdef Int me = <Int>identity, seen = 0, spins = 0, last_wanted = nanoseconds(), ticket
    cdef ReadAhead ahead = ReadAhead(NULL, 0)
    while True:
        ticket = atomic_get(&pool.ticket.value)
        if ticket != seen and me < ticket & (1 << THREAD_BITS) - 1:
            seen, spins, last_wanted = ticket, 0, 0
            ahead = work(me, ticket)
            continue
        wait_a_moment(&ahead)
        spins += 1
        if spins % SPINS_PER_YIELD == 0:
            yield_thread()
            if last_wanted == 0 or me < atomic_get(&pool.wanted.value):
                last_wanted = nanoseconds()
            elif nanoseconds() - last_wanted > SPIN_NANOSECONDS:
                sleep_until_wanted(me)
                last_wanted = 0


cdef void start_threads(Int count) noexcept nogil:
    """If the OS refuses a thread, the others steal its tasks."""
    while pool.started < count and start_thread(serve, <void*>pool.started):
        pool.started += 1


cdef bint enter_pool(Caller* caller) noexcept nogil:
    if not caller.owns_pool and atomic_replace(&pool.wanted.value, 0, caller.threads):
        caller.owns_pool = True
        if pool.started < caller.threads:
            start_threads(caller.threads)
        if atomic_add(&pool.sleepers.value, 0):
            monitor_enter(&pool.sleep)
            monitor_wake_all(&pool.sleep)
            monitor_leave(&pool.sleep)
    return caller.owns_pool


cdef void leave_pool(Caller* caller) noexcept nogil:
    if caller.owns_pool:
        caller.owns_pool = False
        atomic_set(&pool.wanted.value, 0)


cdef void share_out(Phase phase) noexcept nogil:
    cdef Int ticket = (phase.serial << THREAD_BITS | phase.threads) & TICKET_MASK, spins = 0, owner, step, taken, tasks
    pool.phase = phase
    for owner in range(phase.threads):
        tasks = taken = 0
        for step in range(phase.count):
            tasks += share_of_step(&phase, step, owner, &taken).count
        atomic_set(&pool.ranges[owner].unfinished, tasks)
        atomic_set(&pool.ranges[owner].unclaimed, (ticket << TASK_BITS | tasks) << TASK_BITS)
    atomic_set(&pool.ticket.value, ticket)
    cdef ReadAhead ahead = work(0, ticket)
    for owner in range(phase.threads):
        while atomic_get(&pool.ranges[owner].unfinished):
            wait_a_moment(&ahead)
            spins += 1
            if spins % SPINS_PER_YIELD == 0:
                yield_thread()


cdef void run_in_pool(Caller* caller, Launch* launches, Int count) noexcept nogil:
    cdef Int wave = 0, step, tasks
    while not caller.stopped:
        tasks = 0
        for step in range(count):
            tasks += tasks_in_wave(launches + step, wave).count
        if tasks == 0:
            return
        share_out(Phase(launches, count, wave, min(caller.threads, tasks), caller, pool.phase.serial + 1))
        wave += 1


cdef void run_alone(Caller* caller, Launch* launch) noexcept nogil:
    cdef Worker worker = begin_step(caller, launch, 0)
    cdef Int task = 0
    while task < launch.tasks and not caller.stopped:
        launch.task(launch.arguments, task, &worker)
        task += 1
        if launch.tasks > 1:
            poll(caller)


cdef void run_phase(Caller* caller, Launch* launches, Int count) noexcept nogil:
    """Steps of one task each are over before another core could fetch their data."""
    cdef Int step
    for step in range(count if caller.threads > 1 else 0):
        if launches[step].tasks > 1 and enter_pool(caller):
            run_in_pool(caller, launches, count)
            return
    for step in range(count):
        run_alone(caller, launches + step)
