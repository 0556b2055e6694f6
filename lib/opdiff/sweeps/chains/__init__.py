"""A sweep of short networks through the export routes, each against its own build's eager result.

steps    the layers and functions to draw from
plans    what each chain is to be; worker/chains/ draws it
running  which chains share a model, and what each shows on each route
tasks    the pieces of work: screen a batch, find a cause, write a reproduction
search   the rounds of screening, each of which goes round the causes that are known by then
matrix   steps by routes, and `figure` its picture
result   what the sweep returns
"""

NAME = "chains"  # in place of the operators
