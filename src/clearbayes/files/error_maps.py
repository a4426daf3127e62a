"""A result's error map as an image of its own."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from clearbayes.core.image import Image
from clearbayes.core.tiling import Tile, TiledArray
from clearbayes.files.disk import DiskArray

_OF_THE_PICTURE = "std", "icc", "raw", "curve", "exif", "xmp"


def error_map(image: Image) -> Image:
    """The map in ``metadata["std"]``, on the image's grid and in its units."""
    metadata = {key: value for key, value in image.metadata.items() if key not in _OF_THE_PICTURE}
    companions = tuple(error_map(other) for other in image.companions if "std" in other.metadata)
    return Image(image.metadata["std"], image.axes, metadata, companions).described(image.description.of_errors())


def in_one_pass(image: Image, spare: Path) -> Image:
    """A streamed result whose error map goes to the file `spare` as it is computed, to be read from there."""
    data, std = image.data, image.metadata.get("std")
    if (
        isinstance(data, TiledArray)
        and isinstance(std, TiledArray)
        and (record := data.record)
        and record is std.record
    ):
        spare.touch()
        kept = DiskArray(spare, 0, std.shape, std.dtype).reserved()

        def process(tile: Tile, *blocks: Any) -> Any:
            fields = record(tile, *blocks)
            kept[tile.core] = fields["std"]
            return fields["image"]

        image = replace(image, data=replace(data, process=process), metadata={**image.metadata, "std": kept})
    others = (in_one_pass(other, spare.with_name(f"{spare.name}.{at}")) for at, other in enumerate(image.companions))
    return replace(image, companions=tuple(others))
