"""The metrics: each is its statistics and a formula."""
