"""What every task returns."""

import html
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import wraps
from numbers import Real
from typing import Any, ParamSpec

import numpy as np

from clearbayes.core.description import Description, description_in
from clearbayes.core.image import Image
from clearbayes.core.labelled import OF_THE_QUANTITY, is_labelled, labelled_like, letters_for
from clearbayes.noise.law import NoiseLaw

Arguments = ParamSpec("Arguments")


@dataclass(frozen=True, eq=False)
class Origin:
    """What a report needs to set a result beside its input. It refers to the input and does not copy it.

    Parameters
    ----------
    observed, mask
        The input, with its axes; for a stack, the first frame.
    psf : ndarray, optional
        The blur that was undone, as (planes, rows, columns), after an axis of channels if they differ.
    expected : ndarray, optional
        Under any other model, the observation that the result would give without noise.
    call : str
        The Python call.
    """

    observed: Image
    mask: Any = None
    psf: Any = None
    expected: Any = None
    call: str = ""


@dataclass(frozen=True, eq=False)
class Estimate:
    """A restored image, and what was decided on the way. ``np.asarray(estimate)`` is the image.

    Parameters
    ----------
    image : array
        In the input's units and layout; lazy if the input was, and a DataArray if it was one.
    noise : NoiseLaw
        The noise law that was given or found.
    std : array, optional
        The standard deviation of each pixel's error, where the task gives one.
    notes : tuple of str
        What was guessed, found or decided for you, in words.
    details : object
        What else the task found, such as a stack's shifts or a deconvolution's PSF.
    axes, metadata
        As in `Image`, so that `write` can keep them.
    companions : tuple of Estimate
        The results for the further images of the input's file, such as other scenes or FITS extensions.
    origin : Origin
        A reference to the input, for `write_report` and for the view in a notebook.
    """

    image: Any = field(repr=False)
    noise: NoiseLaw
    std: Any = field(default=None, repr=False)
    notes: tuple[str, ...] = ()
    details: Any = None
    axes: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict, repr=False)
    companions: tuple["Estimate", ...] = field(default=(), repr=False)
    origin: Origin | None = field(default=None, repr=False)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.image, dtype, copy=copy)

    def _repr_html_(self) -> str | None:
        from clearbayes.report import render

        if self.origin is None:
            return None
        style = "width: 100%; height: 900px; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(render(self))}"></iframe>'

    @property
    def description(self) -> Description:
        """What the result's pixels mean: the input's description, on the result's grid."""
        return description_in(self.metadata)

    def as_image(self) -> Image:
        """The result with the input's axes and metadata, and the error map as ``metadata["std"]``."""
        image, std = (part.data if is_labelled(part) else part for part in (self.image, self.std))
        metadata = self.metadata if std is None else {**self.metadata, "std": std}
        return Image(image, self.axes, metadata, tuple(other.as_image() for other in self.companions))


def _labelled(estimate: Estimate, array: Any, named: str | None) -> Estimate:
    """With the image and the error map as DataArrays like the input."""
    axes = estimate.axes or ""
    letters = (named or letters_for(array.dims) or axes).upper()
    letters = letters.rjust(array.ndim, "?")  # a stack's axes may leave out that of the frames
    if (
        len(axes) != estimate.image.ndim
        or not set(axes) <= set(letters)
        or (estimate.origin and estimate.origin.expected is not None)
    ):
        return estimate
    std = None if estimate.std is None else labelled_like(array, estimate.std, axes, letters, OF_THE_QUANTITY)
    return replace(estimate, image=labelled_like(array, estimate.image, axes, letters), std=std)


def recorded(task: Callable[Arguments, Estimate]) -> Callable[Arguments, Estimate]:
    """Note a task's call in its result, and give a DataArray its labels back.

    Arguments that are not plain values appear under their own names.
    """
    signature = inspect.signature(task)

    @wraps(task)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Estimate:
        estimate, given = task(*arguments, **keywords), signature.bind(*arguments, **keywords).arguments
        words = [
            f"{name}={repr(value) if isinstance(value, str) else value if isinstance(value, Real | None) else name}"
            for name, value in given.items()
        ]
        text = f"clearbayes.{task.__name__}({', '.join([next(iter(given)), *words[1:]])})"
        if is_labelled(first := next(iter(given.values()))):
            estimate = _labelled(estimate, first, given.get("axes"))
        return replace(estimate, origin=estimate.origin and replace(estimate.origin, call=text))

    return call
