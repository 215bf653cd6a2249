"""Makes an existing official portable compile-ready, and undoes that."""
