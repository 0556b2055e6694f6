"""Recordings of whole programs.

stream      the file: frames that any number of processes append to
events      what the frames hold
startup/    what Python runs first in a recorded program
recorder    one process's writer, which the hooks share
imports     installs the hooks when a framework is imported
layers      the hook on PyTorch's and Paddle's models, and `watch` follows one of their calls
runtimes    the hooks on ONNX Runtime, OpenVINO and Paddle Inference
training    the hooks on backward passes and optimizers
reading     opens a recording, and `allowed` checks what a stranger may have put there
player      runs a recorded call again. `rebuilt` makes a model of that, and `audit` checks each step
"""
