"""The transforms and rules behind the named methods.

Our own were chosen for PSNR and time on training images. The others follow their publications.
"""

from clearbayes.estimators.sparse.bayes import Bayes, ClosedFormBesselK, JointBayes
from clearbayes.estimators.sparse.combination import Combination
from clearbayes.estimators.sparse.planes import SparseMethod
from clearbayes.estimators.sparse.shrinkage import Shrinkage
from clearbayes.estimators.sparse.tree import TreeBayes
from clearbayes.priors import AlphaStable, BernoulliGaussian, BesselK, Jeffreys
from clearbayes.transforms import Curvelets, LocalCosines, Neighbourhood, Pyramid, UndecimatedWavelets, Union, Wavelets

# In a redundant frame this nearly hard threshold gives a higher PSNR than priors that fit the coefficients better.
_SPIKE_AND_SLAB = Bayes(BernoulliGaussian, method="cumulants")
_JEFFREYS, _BESSEL = (JointBayes(prior, neighbourhood=Neighbourhood(1)) for prior in (Jeffreys, BesselK))


def _published(levels: int) -> dict[str, SparseMethod]:
    """The blocks of cosines are as wide as the coarsest wavelets' step, so that both keep as many coefficients."""
    wavelets, cosines = Wavelets("sym4", levels), LocalCosines(2**levels, 2**levels)
    bessel, joint = ClosedFormBesselK(), JointBayes(BesselK, step=0.5, exact=True)
    return {
        "published-bessel-k": Shrinkage(wavelets, bessel),
        "published-bessel-k-map": Shrinkage(wavelets, ClosedFormBesselK("zero-one")),
        "published-alpha-stable": Shrinkage(wavelets, Bayes(AlphaStable, exact=True)),
        "published-multivariate": Shrinkage(UndecimatedWavelets("sym4", levels), joint),
        "published-multivariate-curvelet": Shrinkage(Curvelets(levels), joint),
        "published-combined": Combination((Shrinkage(wavelets, bessel), Shrinkage(cosines, bessel)), "posterior"),
        "published-markov-tree": Shrinkage(wavelets, TreeBayes(exact=True)),
    }


FOR_IMAGES: dict[str, SparseMethod] = {
    **_published(4),
    "wavelet": Shrinkage(UndecimatedWavelets("haar"), _SPIKE_AND_SLAB),
    "gsm": Shrinkage(Union([UndecimatedWavelets("haar", 3), Pyramid()]), _JEFFREYS),
    "curvelet": Shrinkage(Curvelets(), _BESSEL),
    "combined": Combination(
        (
            Shrinkage(UndecimatedWavelets("haar"), JointBayes(Jeffreys, neighbourhood=Neighbourhood(parent=False))),
            Shrinkage(Pyramid(5), _JEFFREYS),
            Shrinkage(LocalCosines(), _SPIKE_AND_SLAB),
        )
    ),
}

# Each level halves a signal's coarse band, but quarters an image's, so signals need more levels.
_STEPS, _SMOOTH = UndecimatedWavelets("haar", 6), UndecimatedWavelets("sym4", 6)
FOR_SIGNALS: dict[str, SparseMethod] = {
    **_published(6),
    "wavelet": Shrinkage(Union([_STEPS, _SMOOTH]), _SPIKE_AND_SLAB),
    "gsm": Shrinkage(Union([_STEPS, _SMOOTH]), _JEFFREYS),
    "curvelet": Shrinkage(Curvelets(7), _BESSEL),
    "combined": Combination(
        (
            Shrinkage(_STEPS, _SPIKE_AND_SLAB),
            Shrinkage(_SMOOTH, _JEFFREYS),
            Shrinkage(LocalCosines(64, 8), _SPIKE_AND_SLAB),
        )
    ),
}
