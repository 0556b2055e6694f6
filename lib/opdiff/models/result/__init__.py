"""What `locate` returns: its facts, their words, their figures and their file."""
