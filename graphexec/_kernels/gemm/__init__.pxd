"""The float GEMM, from the microkernel up. Convolution, attention and RNNs multiply through it too."""
