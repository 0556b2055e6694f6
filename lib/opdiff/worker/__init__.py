"""Runs inside a framework's environment, on Python 3.8+, with only NumPy and that framework."""
