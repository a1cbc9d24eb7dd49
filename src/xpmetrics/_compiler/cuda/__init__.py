"""Lower graphs to Triton kernels for CUDA cards."""
