"""The experiments of two lecture series, rerun with the public library. Each module has ``run(samples, sheet)``.

Charles Deledalle, "Bayesian methods" (2019); Jalal Fadili and Larbi Boubchir, "Sparse Representations
and Bayesian Denoising".
"""

from importlib import import_module

from clearbayes.experiments.samples import Samples
from clearbayes.experiments.sheet import Sheet

_NAMES = """multiview moments bias-variance efficiency likelihoods least-squares deconvolution posterior power-law
faces non-local observation-models shrinkage marginal-fits joint-fits integration combining"""
EXPERIMENTS = {name: import_module(f"{__name__}.{name.replace('-', '_')}") for name in _NAMES.split()}

__all__ = ["EXPERIMENTS", "Samples", "Sheet"]
