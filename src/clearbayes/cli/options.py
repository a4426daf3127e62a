"""Options that the commands share, and what they turn into."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

import clearbayes as cb
from clearbayes.core.errors import InputError

if TYPE_CHECKING:
    from clearbayes.core.image import Image

Flag = Annotated[bool, Parameter(negative=())]
Preset = Literal["fast", "balanced", "best"]
Inputs = Annotated[list[Path], Parameter(negative=())]
_IN_MEMORY = 2**24  # samples; past this, streaming keeps the peak flat and costs nothing


def _intensity_of_pair(image: "Image", path: Path) -> "Image":
    import numpy as np

    from clearbayes.core.source import Source
    from clearbayes.tasks.estimate_noise import as_intensity

    axes, shape = Source.of(image).layout.axes, image.data.shape
    if len(shape) != 3 or shape[at := next(at for at, letter in enumerate(axes) if letter not in "YX")] != 2:
        raise InputError(f"{path} has the shape {shape}; --iq needs a picture of two bands.")
    real, imaginary = np.moveaxis(np.asanyarray(image.data[...]), at, 0)
    field = real + np.complex64(1j) * imaginary
    if (nodata := image.description.nodata) is not None:  # one part alone is often 0
        field = np.ma.masked_where((real == nodata) & (imaginary == nodata), field)
    return as_intensity(replace(image, data=field, axes="YX").described(channels=()))


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Reading:
    """How inputs are understood.

    Parameters
    ----------
    axes
        One letter per axis, such as TZYX: T time, Z depth, Y rows, X columns, C channels or bands, S a photograph's
        colours, N unrelated images. By default the file's, or a guess from the shape.
    mask
        An image that marks the missing pixels: by non-zero values, or by paint on a transparent layer.
    scene
        Use only this image of a file that holds several scenes, positions or FITS extensions. The first is 0.
    iq
        The file's two bands are the real and imaginary parts of a radar image. Its intensity is used.
    workers
        The number of threads. By default, one per core.
    """

    axes: str | None = None
    mask: Path | None = None
    scene: int | None = None
    iq: Flag = False
    workers: int | None = None

    def read(self, path: Path, *, for_page: bool = False, calibration: bool = False) -> "Image":
        """Read an image that is to be restored. A page looks at all of the result, so then more is held in memory.

        A `calibration` file with only one image serves every scene.
        """
        image = cb.read(path) if for_page else cb.read(path, in_memory=_IN_MEMORY)
        if self.scene is not None and (image.companions or not calibration):
            scenes = replace(image, companions=()), *image.companions
            if not 0 <= self.scene < len(scenes):
                raise InputError(f"--scene is {self.scene}, but {path} holds only the images 0 to {len(scenes) - 1}.")
            spanned = {"files": image.metadata.get("files", ())}  # none of which may be overwritten
            image = replace(scenes[self.scene], metadata=spanned | dict(scenes[self.scene].metadata))
        if image.data.dtype == bool:
            raise InputError(f"{path} is a 1-bit image, which has no grey levels to restore.")
        return _intensity_of_pair(image, path) if self.iq else image

    def keywords(self) -> dict[str, Any]:
        """These options as a task's keywords."""
        mask = None if self.mask is None else cb.read(self.mask, in_memory=_IN_MEMORY)
        return {"axes": self.axes, "mask": mask, "workers": self.workers}


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class KnownSensor:
    """What the user knows of the camera or radar. The rest is estimated.

    Parameters
    ----------
    gain
        The camera's counts per photon.
    offset
        The value that the camera gives without light.
    read_noise
        The camera's read noise, in counts.
    looks
        A radar image's equivalent number of looks.
    radar
        The scale that a radar image's values are in.
    """

    gain: float | None = None
    offset: float | None = None
    read_noise: float | None = None
    looks: float | None = None
    radar: Literal["intensity", "amplitude", "decibels"] | None = None

    def keywords(self) -> dict[str, Any]:
        """Those that are given, as keywords of `estimate_noise`."""
        return {name: value for name, value in vars(self).items() if value is not None}


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class KnownNoise:
    """The noise, where the user knows it.

    Parameters
    ----------
    sigma
        The standard deviation of white Gaussian noise, in the image's units. By default the noise is estimated.
    noise
        A description of the noise, as saved by 'clearbayes noise IMAGE -o FILE.json'.
    """

    sigma: float | None = None
    noise: Path | None = None
    sensor: KnownSensor = KnownSensor()

    def for_image(self, image: "Image", keywords: dict[str, Any]) -> Any:
        """The law under which the sensor took this image, if anything is known of it; or else None."""
        known = self.sensor.keywords()
        return cb.estimate_noise(image, **known, **keywords) if known else None

    def law(self) -> Any:
        """The law, or None if it is to be estimated."""
        if self.noise is not None and self.sigma is not None:
            raise InputError("both --sigma and --noise are given; pass one of them.")
        if (known := self.sensor.keywords()) and (self.noise is not None or self.sigma is not None):
            flag = next(iter(known)).replace("_", "-")
            raise InputError(f"--{flag} is given beside --sigma or --noise, which fix the whole law; pass one of them.")
        if self.noise is not None:
            return cb.noise.load(self.noise)
        return None if self.sigma is None else cb.noise.Gaussian(self.sigma)
