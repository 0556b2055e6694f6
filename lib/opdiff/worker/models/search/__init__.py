"""Trace the baseline at every layer, and replay the other model against that trace."""
