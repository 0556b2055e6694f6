"""Short networks for a sweep: what one is, and how it is drawn inside its framework."""
