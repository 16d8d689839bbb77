"""What runs a plan: the kernel contract, the thread pool, frames, the tape, memory and the CPU's description."""
