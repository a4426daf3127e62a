"""What a result keeps of its input's description."""

from typing import Any

from clearbayes.core.source import Source


def carried_metadata(source: Source, history: str, zoom: int = 1) -> dict[str, Any]:
    """The input's metadata for a result on a grid `zoom` times finer, less the error map and notes of the input."""
    description = source.image.description.fitted(source.layout.axes, source.layout.shape).enlarged(zoom)
    metadata = source.image.described(description, role="restored").metadata
    return {
        key: value for key, value in metadata.items() if key not in ("std", "notes", "errors", "errors_name", "stack")
    } | {"history": history}
