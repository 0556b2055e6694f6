"""Draws results as heatmaps, tables and HTML pages."""
