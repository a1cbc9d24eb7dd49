"""What compiled calls have in common, whether their kernels run on the CPU or on a GPU."""
