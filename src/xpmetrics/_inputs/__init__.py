"""From what users hold to arrays whose samples line up."""
