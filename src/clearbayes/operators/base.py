"""What every linear operator can do, and operators made of others."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.layout import result_type
from clearbayes.core.types import Floats

Shape = tuple[int, ...]
_MISMATCH = 0.1


def shaped(array: Any, shape: Shape) -> Floats:
    """`array` as real or complex floats, if it has this shape."""
    array = np.asarray(array)
    if array.shape != shape:
        raise InputError(f"the operator takes the shape {shape}, not {array.shape}; build it for this array.")
    return array if np.iscomplexobj(array) else array.astype(result_type(array.dtype), copy=False)


@dataclass(frozen=True, eq=False)
class Stencil:
    """A local operator, as a convolution with `psf` and then the means of blocks of `factors` pixels.

    Both have one entry for each axis of the image. The convolution is `periodic`, or else x extends past
    what is observed by `margins`, a pair for each axis.
    """

    psf: Floats
    factors: Shape
    periodic: bool = False
    margins: Any = 0

    @classmethod
    def of(cls, psf: Any, ndim: int, **options: Any) -> "Stencil":
        """A convolution alone, along the last axes of an image of `ndim` axes."""
        return cls(np.array(psf, np.float64, ndmin=ndim), (1,) * ndim, **options)

    @property
    def blurs(self) -> bool:
        """Whether the convolution changes anything."""
        return self.psf.size > 1 or self.psf.item() != 1


class Operator(ABC):
    """A linear map H from arrays of `in_shape` to arrays of `out_shape`. ``A @ B`` applies B, then A."""

    in_shape: Shape
    out_shape: Shape
    transfer: Floats | None = None
    """If H is diagonal in Fourier space, its value at each frequency of ``rfftn``."""
    stencil: Stencil | None = None
    """If each value of ``H x`` depends only on nearby pixels, how. Such problems are solved in tiles."""
    unobserved: Any = None
    """True where ``H x`` is zero for every x, so that the observation says nothing."""

    def __call__(self, x: Any) -> Floats:
        """``H x``."""
        return self._forward(shaped(x, self.in_shape))

    def adjoint(self, y: Any) -> Floats:
        """``H.T y``."""
        return self._backward(shaped(y, self.out_shape))

    def pull_back(self, x: Floats, cotangent: Floats) -> Floats:
        """The vector-Jacobian product, which for a linear map is the adjoint wherever x is."""
        return self.adjoint(cotangent)

    @abstractmethod
    def _forward(self, x: Floats) -> Floats: ...

    @abstractmethod
    def _backward(self, y: Floats) -> Floats: ...

    @cached_property
    def normal_spectrum(self) -> Floats | None:
        """``H.T H`` at each frequency, exactly or nearly; solvers precondition with it. None if nothing is near."""
        return None if self.transfer is None else abs(self.transfer) ** 2

    def __matmul__(self, other: "Operator") -> "Operator":
        if other.out_shape != self.in_shape:
            raise InputError(f"one operator gives the shape {other.out_shape} and the next takes {self.in_shape}.")
        return _Product(self, other)

    def to_scipy(self) -> Any:
        """The same map on flat vectors, as a SciPy ``LinearOperator``."""
        from scipy.sparse.linalg import LinearOperator

        return LinearOperator(
            (math.prod(self.out_shape), math.prod(self.in_shape)),
            matvec=lambda x: self(x.reshape(self.in_shape)).ravel(),
            rmatvec=lambda y: self.adjoint(y.reshape(self.out_shape)).ravel(),
            dtype=np.float64,
        )


class _Product(Operator):
    def __init__(self, outer: Operator, inner: Operator) -> None:
        self._outer, self._inner, self.in_shape, self.out_shape = outer, inner, inner.in_shape, outer.out_shape
        if outer.transfer is not None and inner.transfer is not None:
            self.transfer = outer.transfer * inner.transfer
        if outer.stencil and inner.stencil and not outer.stencil.blurs and inner.unobserved is None:
            factors = np.multiply(outer.stencil.factors, inner.stencil.factors)
            self.stencil = replace(inner.stencil, factors=tuple(factors.tolist()))
        self.unobserved = outer.unobserved

    def _forward(self, x: Floats) -> Floats:
        return self._outer(self._inner(x))

    def _backward(self, y: Floats) -> Floats:
        return self._inner.adjoint(self._outer.adjoint(y))


class Linear(Operator):
    """Any linear map, from two functions of arrays. Check them with `dot_test`.

    Parameters
    ----------
    function, adjoint : callable
        ``H x`` and ``H.T y``, or for complex values the conjugate transpose. The image is complex if
        `adjoint` returns complex values.
    in_shape, out_shape : tuple of int
        Of x and of y.
    """

    def __init__(
        self, function: Callable[[Floats], Any], adjoint: Callable[[Floats], Any], in_shape: Shape, out_shape: Shape
    ) -> None:
        self._function, self._adjoint = function, adjoint
        self.in_shape, self.out_shape = tuple(in_shape), tuple(out_shape)

    def _forward(self, x: Floats) -> Floats:
        return shaped(self._function(x), self.out_shape)

    def _backward(self, y: Floats) -> Floats:
        return shaped(self._adjoint(y), self.in_shape)


@dataclass(frozen=True)
class NonLinear:
    """Any differentiable map, with ``pull_back(x, v)``, its vector-Jacobian product ``J(x).T v``."""

    function: Callable[[Floats], Floats]
    pull_back: Callable[[Floats, Floats], Floats]
    in_shape: Shape
    out_shape: Shape

    def __call__(self, x: Floats) -> Floats:
        """Apply the map."""
        return self.function(x)


class Stacked(Operator):
    """Several views of one x, each through its own operator, on a new first axis."""

    def __init__(self, operators: Sequence[Operator]) -> None:
        if len({(operator.in_shape, operator.out_shape) for operator in operators}) != 1:
            raise InputError("the operators differ in shape, or there are none; pass one or more of the same shapes.")
        self._operators, self.in_shape = tuple(operators), operators[0].in_shape
        self.out_shape = (len(operators), *operators[0].out_shape)

    def _forward(self, x: Floats) -> Floats:
        return np.array([operator(x) for operator in self._operators])

    def _backward(self, y: Floats) -> Floats:
        return np.sum([operator.adjoint(view) for operator, view in zip(self._operators, y, strict=True)], axis=0)


class Matrix(Operator):
    """A real or complex matrix, dense, sparse or a SciPy ``LinearOperator``, on flattened arrays or on vectors."""

    def __init__(self, matrix: Any, in_shape: Shape | None = None, out_shape: Shape | None = None) -> None:
        from scipy.sparse.linalg import aslinearoperator

        self._matrix = aslinearoperator(matrix if hasattr(matrix, "shape") else np.asarray(matrix) * 1.0)
        self.out_shape = tuple(out_shape or self._matrix.shape[:1])
        self.in_shape = tuple(in_shape or self._matrix.shape[1:])
        if (math.prod(self.out_shape), math.prod(self.in_shape)) != self._matrix.shape:
            raise InputError(f"a matrix of shape {self._matrix.shape} cannot map {self.in_shape} to {self.out_shape}.")

    def _forward(self, x: Floats) -> Floats:
        return self._matrix.matvec(x.ravel()).reshape(self.out_shape)

    def _backward(self, y: Floats) -> Floats:
        return self._matrix.rmatvec(y.ravel()).reshape(self.in_shape)


def check_adjoint(operator: Operator) -> None:
    """Refuse an adjoint so wrong that solvers would diverge. A scanner's approximate back-projection passes."""
    x = np.random.default_rng(0).standard_normal(operator.in_shape)
    # Random y would hardly overlap H x. With y = H x, the two inner products are large, and comparable.
    for _ in range(2):
        back = operator.adjoint(seen := operator(x))
        forth, again = np.vdot(seen, seen).real, np.vdot(x, back).real
        if abs(forth - again) > _MISMATCH * forth:
            raise InputError(
                f"the operator's adjoint does not match it: <H x, H x> is {forth:.3g} but <x, H.T H x> is {again:.3g}. "
                "Pass the transpose, and not an inverse or a rescaled one; operators.dot_test checks it."
            )
        x = back / (abs(back).max() or 1)


def dot_test(operator: Operator, *, rng: np.random.Generator | int | None = 0) -> float:
    """``abs(<H x, y> - <x, H.T y>) / (norm(H x) * norm(y))`` for random x and y; near 1e-16 if the adjoint is right."""
    rng = np.random.default_rng(rng)
    x, y = rng.standard_normal(operator.in_shape), rng.standard_normal(operator.out_shape)
    if np.iscomplexobj(seen := operator(x)):
        y = y + 1j * rng.standard_normal(y.shape)
    if np.iscomplexobj(back := operator.adjoint(y)):
        seen = operator(x := x + 1j * rng.standard_normal(x.shape))
    return float(abs((np.vdot(seen, y) - np.vdot(x, back)).real) / (np.linalg.norm(seen) * np.linalg.norm(y) or 1))
