"""Get the trace of a case or a script, and turn a slice of any trace into a case."""
