"""Aligning frames to a fraction of a pixel."""
