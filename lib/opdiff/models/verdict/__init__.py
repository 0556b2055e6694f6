"""Whether two eager models agree, from runs in which nothing is hooked or replaced."""
