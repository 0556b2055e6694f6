"""The trace of a run: its calls with their tensors, layers and source lines, and how to write them down."""
