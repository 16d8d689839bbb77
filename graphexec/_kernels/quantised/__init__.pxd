"""GEMM on int8 and on blockwise 4-bit and 8-bit weights, and conversion to and from int8."""
