"""The transforms and rules behind the named methods. They were chosen for PSNR and time on training images."""

from clearbayes.estimators.sparse.bayes import Bayes, JointBayes
from clearbayes.estimators.sparse.combination import Combination
from clearbayes.estimators.sparse.planes import SparseMethod
from clearbayes.estimators.sparse.shrinkage import Shrinkage
from clearbayes.priors import BernoulliGaussian, BesselK, Jeffreys
from clearbayes.transforms import Curvelets, LocalCosines, Neighbourhood, Pyramid, UndecimatedWavelets, Union

# Averaged over a redundant frame, sharp rules beat the smooth ones whose priors fit the coefficients better.
_SPIKE = Bayes(BernoulliGaussian, method="cumulants")
_JEFFREYS, _BESSEL = (JointBayes(prior, neighbourhood=Neighbourhood(1)) for prior in (Jeffreys, BesselK))

FOR_IMAGES: dict[str, SparseMethod] = {
    "wavelet": Shrinkage(UndecimatedWavelets("haar"), _SPIKE),
    "gsm": Shrinkage(Union([UndecimatedWavelets("haar", 3), Pyramid()]), _JEFFREYS),
    "curvelet": Shrinkage(Curvelets(), _BESSEL),
    "combined": Combination(
        (
            Shrinkage(UndecimatedWavelets("haar"), JointBayes(Jeffreys, neighbourhood=Neighbourhood(parent=False))),
            Shrinkage(Pyramid(5), _JEFFREYS),
            Shrinkage(LocalCosines(), _SPIKE),
        )
    ),
}

# A level of a signal holds half of what is left, not three quarters, so more are needed.
_STEPS, _SMOOTH = UndecimatedWavelets("haar", 6), UndecimatedWavelets("sym4", 6)
FOR_SIGNALS: dict[str, SparseMethod] = {
    "wavelet": Shrinkage(Union([_STEPS, _SMOOTH]), _SPIKE),
    "gsm": Shrinkage(Union([_STEPS, _SMOOTH]), _JEFFREYS),
    "curvelet": Shrinkage(Curvelets(7), _BESSEL),
    "combined": Combination(
        (Shrinkage(_STEPS, _SPIKE), Shrinkage(_SMOOTH, _JEFFREYS), Shrinkage(LocalCosines(64, 8), _SPIKE))
    ),
}
