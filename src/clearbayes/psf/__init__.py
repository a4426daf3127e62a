"""Point spread functions from a microscope's optics."""

from clearbayes.psf.optics import Confocal, LightSheet, Microscope, TwoPhoton, Widefield

__all__ = ["Confocal", "LightSheet", "Microscope", "TwoPhoton", "Widefield"]
