"""A queue on the CUDA side of NVIDIA's driver, which launches kernels for a fraction of what its OpenCL side takes."""
