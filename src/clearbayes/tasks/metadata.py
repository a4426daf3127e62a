"""What a result keeps of its input's file, and a note on what it leaves out."""

from typing import Any

from clearbayes.core.image import Image
from clearbayes.core.source import Source


def carried_metadata(source: Source, history: str, zoom: int = 1) -> dict[str, Any]:
    """The input's metadata for a result on a grid `zoom` times finer, less the error map and notes of the input."""
    description = source.image.description.fitted(source.layout.axes, source.layout.shape).enlarged(zoom)
    metadata = source.image.described(description, role="restored").metadata
    return {
        key: value for key, value in metadata.items() if key not in ("std", "notes", "errors", "errors_name", "stack")
    } | {"history": history}


def notes_on_scenes(image: Image, done: str) -> list[str]:
    """For tasks that take only the first image of a file: a note if the file holds more."""
    count = len(image.companions) + 1
    return [f"{done} only the first of the file's {count} images (--scene chooses another)"] * (count > 1)
