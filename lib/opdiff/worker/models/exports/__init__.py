"""What the search through an export needs from inside a framework."""
