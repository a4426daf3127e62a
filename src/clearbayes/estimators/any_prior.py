"""From whatever a user passes as a method or a prior, to a `Prior`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from clearbayes import priors
from clearbayes.core.errors import InputError, choose
from clearbayes.core.layout import Layout
from clearbayes.core.types import Floats
from clearbayes.estimators.methods import METHODS, Setting
from clearbayes.estimators.prior import Prior
from clearbayes.noise.field import NoiseField

Builder = Callable[[Setting], Prior]
"""Gives the prior that suits a preset, a shape and a kind of noise."""


@dataclass(frozen=True)
class _OnComponents(Prior):
    """A bare function with the arguments of `Prior.__call__`."""

    function: Callable[..., Sequence[Floats]]

    def __call__(self, components: Sequence[Any], noises: Sequence[NoiseField], pilots: Any = None) -> Sequence[Floats]:
        return self.function(components, noises, pilots)


def method_builder(method: Any) -> Builder:
    """For `denoise`'s ``method=``: a name, a `Prior`, or a function with a prior's arguments."""
    if not callable(method):
        return choose(METHODS, method, "method")
    return lambda _: method if isinstance(method, Prior) else _OnComponents(method)


def _is_mixture(prior: Any) -> bool:
    return issubclass(prior if isinstance(prior, type) else type(prior), priors.ScaleMixture)


def _check_loss(prior: Any, loss: str) -> None:
    served = "zero-one" if isinstance(prior, priors.Penalty) else "squared"
    if loss != served and not (isinstance(prior, priors.GaussianPrior) or _is_mixture(prior)):
        raise InputError(
            f"loss is {loss!r}, but this prior can only give the estimate for loss={served!r} here; "
            "other losses need a scale mixture, a Gaussian prior, or a penalty on a real image."
        )


def _as_prior(prior: Any, layout: Layout, loss: str) -> Prior:
    # Imported here, so that the default prior need not wait for SciPy.
    from clearbayes.estimators import Bayes, Rule, Shrinkage
    from clearbayes.estimators.density_prior import DensityPrior
    from clearbayes.estimators.image_prior import FunctionPrior, ImagePrior

    if isinstance(prior, ImagePrior):
        return replace(prior, layout=layout)
    if isinstance(prior, priors.GaussianPrior | priors.Penalty | priors.Examples):
        return DensityPrior(prior, layout=layout)
    if isinstance(prior, Rule) or _is_mixture(prior):
        frame: Any = METHODS["gsm"](Setting(0, layout.extent, False))  # its frame suits edges and smooth parts alike
        return Shrinkage(frame.transform, prior if isinstance(prior, Rule) else Bayes(prior, loss))
    if not callable(prior) or isinstance(prior, type):
        raise InputError(
            f"prior is {prior!r}; pass a function prior(image, sigma), a method's name, a shrinkage rule, "
            "or a prior from clearbayes.priors, such as TotalVariation(0.1) or BesselK."
        )
    return prior if isinstance(prior, Prior) else FunctionPrior(prior, layout=layout)


def prior_builder(prior: Any, layout: Layout, loss: str | None = None) -> Builder | None:
    """For any task's ``prior=``, on an array of this layout. None stays None, for the task to choose.

    If a `loss` is given, the prior must be able to minimise it.
    """
    if loss:
        _check_loss(prior, loss)
    if prior is None or isinstance(prior, str):
        return None if prior is None else choose(METHODS, prior, "prior")
    return method_builder(_as_prior(prior, layout, loss or "squared"))
