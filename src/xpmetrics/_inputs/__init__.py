"""Read and check the caller's arguments, and turn them into arrays whose samples line up."""
