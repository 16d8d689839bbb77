"""Memory on the card, and a pool for what each run asks for again."""

import collections
import heapq
import weakref

from graphexec.errors import OutOfMemoryError
from graphexec.opencl.cuda.library import Context, result_of

_SIZE_BITS = 3  # that a recycled block's size keeps, so that it is at most a quarter too large


class Memory:
    def __init__(self, context: Context, size: int) -> None:
        self.int_ptr = result_of("cuMemAlloc_v2", size)
        self.size = size
        weakref.finalize(self, context.release, "cuMemFree_v2", self.int_ptr).atexit = False


# A heap. Lending the lowest address first gives each run the last one's, so that its graphs need no change.
Idle = list[tuple[int, Memory]]


class Loan:
    """Memory that goes back to its pool. Work that is still queued on it comes before any of its next user's."""

    __slots__ = ("_idle", "_memory", "int_ptr", "size")

    def __init__(self, memory: Memory, idle: Idle) -> None:
        self._memory = memory
        self._idle = idle
        self.int_ptr = memory.int_ptr
        self.size = memory.size

    def __del__(self) -> None:
        heapq.heappush(self._idle, (self.int_ptr, self._memory))


class Pool:
    def __init__(self, context: Context, spare_bytes: int) -> None:
        self._context = context
        self._spare_bytes = spare_bytes
        self._idle: dict[int, Idle] = collections.defaultdict(list)

    def new(self, nbytes: int) -> Memory:
        if sum(size * len(blocks) for size, blocks in self._idle.items()) > self._spare_bytes:
            self._free_idle()  # growing sizes leave blocks that nothing asks for again
        try:
            return Memory(self._context, nbytes)
        except OutOfMemoryError:
            self._free_idle()
            return Memory(self._context, nbytes)

    def lend(self, nbytes: int) -> Loan:
        grain = 1 << max(nbytes.bit_length() - _SIZE_BITS, 8)
        size = nbytes + -nbytes % grain
        idle = self._idle[size]
        return Loan(heapq.heappop(idle)[1] if idle else self.new(size), idle)

    def _free_idle(self) -> None:
        for blocks in self._idle.values():
            blocks.clear()
