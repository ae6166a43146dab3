"""CPU kernels, written in Python and compiled with llvmlite. ggml's threads run them."""
