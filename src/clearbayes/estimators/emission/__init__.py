"""Emission scenes: light sources seen through optics, such as stars and fluorescence."""
