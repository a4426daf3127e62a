"""What every linear operator can do, and operators made of others."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from clearbayes.core.errors import InputError
from clearbayes.core.layout import result_type
from clearbayes.core.types import Floats

Shape = tuple[int, ...]


def shaped(array: Any, shape: Shape) -> Floats:
    """`array` as floats, if it has this shape."""
    array = np.asarray(array)
    if array.shape != shape:
        raise InputError(f"the operator takes the shape {shape}, not {array.shape}; build it for this array.")
    return array.astype(result_type(array.dtype), copy=False)


class Operator(ABC):
    """A linear map H from arrays of `in_shape` to arrays of `out_shape`. ``A @ B`` applies B, then A."""

    in_shape: Shape
    out_shape: Shape
    transfer: Floats | None = None
    """If H is diagonal in Fourier space, its value at each frequency of ``rfftn``."""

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

    def _forward(self, x: Floats) -> Floats:
        return self._outer(self._inner(x))

    def _backward(self, y: Floats) -> Floats:
        return self._inner.adjoint(self._outer.adjoint(y))


class Stacked(Operator):
    """Several views of one x, each through its own operator, on a new first axis."""

    def __init__(self, operators: Sequence[Operator]) -> None:
        if len({(own.in_shape, own.out_shape) for own in operators}) != 1:
            raise InputError("the operators differ in shape, or there are none; pass one or more of the same shapes.")
        self._operators, self.in_shape = tuple(operators), operators[0].in_shape
        self.out_shape = (len(operators), *operators[0].out_shape)

    def _forward(self, x: Floats) -> Floats:
        return np.array([own(x) for own in self._operators])

    def _backward(self, y: Floats) -> Floats:
        return np.sum([own.adjoint(view) for own, view in zip(self._operators, y, strict=True)], axis=0)


class Matrix(Operator):
    """A dense or sparse matrix, or a SciPy ``LinearOperator``, on flattened arrays; by default on vectors."""

    def __init__(self, matrix: Any, in_shape: Shape | None = None, out_shape: Shape | None = None) -> None:
        from scipy.sparse.linalg import aslinearoperator

        self._matrix = aslinearoperator(matrix if hasattr(matrix, "shape") else np.asarray(matrix, float))
        self.out_shape = tuple(out_shape or self._matrix.shape[:1])
        self.in_shape = tuple(in_shape or self._matrix.shape[1:])
        if (math.prod(self.out_shape), math.prod(self.in_shape)) != self._matrix.shape:
            raise InputError(f"a matrix of shape {self._matrix.shape} cannot map {self.in_shape} to {self.out_shape}.")

    def _forward(self, x: Floats) -> Floats:
        return self._matrix.matvec(x.ravel()).reshape(self.out_shape)

    def _backward(self, y: Floats) -> Floats:
        return self._matrix.rmatvec(y.ravel()).reshape(self.in_shape)


def dot_test(operator: Operator, *, rng: np.random.Generator | int | None = 0) -> float:
    """``abs(<H x, y> - <x, H.T y>) / (norm(H x) * norm(y))`` for random x and y; near 1e-16 if the adjoint is right."""
    rng = np.random.default_rng(rng)
    x, y = rng.standard_normal(operator.in_shape), rng.standard_normal(operator.out_shape)
    return float(
        abs(np.vdot(operator(x), y) - np.vdot(x, operator.adjoint(y)))
        / (np.linalg.norm(operator(x)) * np.linalg.norm(y) or 1)
    )
