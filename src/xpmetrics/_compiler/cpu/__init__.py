"""Lower a graph to loops for the CPU, with llvmlite."""
