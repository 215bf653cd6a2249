"""Where files come from, and how they get into the cache."""
