"""What a result keeps of its input's description."""

from typing import Any

from clearbayes.core.source import Source


def carried_metadata(source: Source, history: str, zoom: int = 1) -> dict[str, Any]:
    """The input's metadata for its result, less an error map that no longer applies.

    ``"zoom"`` says how many times finer the grid is than the one that a file's own headers describe.
    """
    metadata = {key: value for key, value in source.image.metadata.items() if key != "std"}
    if zoom > 1 and "dpi" in metadata:
        metadata["dpi"] = tuple(dots * zoom for dots in metadata["dpi"])
    return metadata | {"history": history, "zoom": metadata.get("zoom", 1) * zoom}
