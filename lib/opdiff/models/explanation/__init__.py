"""From the layers that stand out to places: one for each cause, with its hints and its case."""
