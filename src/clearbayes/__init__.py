"""Bayesian image restoration: one noisy file in, the right answer in its own units out."""

import lazy_loader

# Names load on first use, so that the command line starts without Numba or SciPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
