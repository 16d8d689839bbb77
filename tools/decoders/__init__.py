"""Language models in 4 bits, and the engines that tools/bench_generation.py races on them."""
