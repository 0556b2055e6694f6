"""Run a user's script, and trace what its own lines do.

record   the trace, as plain data
keeper   which live value is which, and what each holds
tracer   the hooks that the script's lines call
twins    a function that a framework calls stays as it was written
testing  `unittest` and pytest functions
"""
