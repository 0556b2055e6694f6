"""Saved models: read and cut without a framework, so that a cut is as old or as new as the user's file."""
