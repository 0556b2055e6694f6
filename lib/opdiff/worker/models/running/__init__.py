"""Build the user's model and call it, leaving it as it was. The verdict rests on these runs."""
