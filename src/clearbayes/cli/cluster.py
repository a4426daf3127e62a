"""Handing a task's tiles to a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from cyclopts import Parameter

from clearbayes.core.errors import InputError, missing_extra

if TYPE_CHECKING:
    from clearbayes.core.image import Image


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Cluster:
    """Where the work is done.

    Parameters
    ----------
    scheduler
        Run on a Dask cluster: the address of its scheduler.
    """

    scheduler: str | None = None

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Let the cluster, if there is one, compute the Dask arrays inside this block."""
        if self.scheduler is None:
            yield
            return
        try:
            from distributed import Client

            client = Client(self.scheduler, timeout=10)
        except ModuleNotFoundError as error:
            raise missing_extra("--scheduler", error, "all") from error
        except (OSError, ValueError) as error:
            raise InputError(f"cannot reach a Dask scheduler at {self.scheduler}: {error}") from error
        with client:
            yield

    def share(self, image: "Image") -> "Image":
        """The image as the cluster takes it. Workers read a streamed file themselves, at the same path."""
        if self.scheduler is None:
            return image
        import dask.array

        data = image.data
        chunks = [min(side, 1024) if side > 64 or axis >= data.ndim - 2 else 1 for axis, side in enumerate(data.shape)]
        empty = data[(slice(0, 0),) * data.ndim]
        lazy = dask.array.from_array(data, chunks, name=False, fancy=False, inline_array=True, meta=empty)
        return replace(image, data=lazy, companions=tuple(map(self.share, image.companions)))
