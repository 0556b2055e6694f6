"""What the user gave: the models, their inputs and the pairs, each read and checked."""
