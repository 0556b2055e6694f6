"""`--copy-weights`: give the other model the baseline's weights, before the two are compared."""
