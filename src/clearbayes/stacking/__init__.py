"""Combining many frames of one scene: calibration, placement, a model of each frame, and rejection."""
