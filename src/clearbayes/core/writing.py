"""Files that appear whole or not at all."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clearbayes.core.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write a file or folder to; it becomes `path` only on success."""
    try:
        folder = Path(tempfile.mkdtemp(prefix=".clearbayes-", dir=path.parent))
        try:
            temporary = folder / path.name
            yield temporary
            if temporary.is_dir() and path.is_dir():
                path.rename(folder / f"{path.name}.old")
            temporary.replace(path)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}.") from error
