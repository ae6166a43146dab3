"""ggml: devices, tensors and operations, running graphs, CPU kernels. Knows no speech."""
