"""Whole programs: record them as they are, and compare or audit the recordings."""
