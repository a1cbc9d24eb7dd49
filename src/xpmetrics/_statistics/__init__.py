"""Small summaries of samples that can be merged, written with the array API standard alone."""
