"""One model on two routes, live or as saved files: which of its steps the two disagree on."""
