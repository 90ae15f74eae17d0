"""Files that appear whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the block ends without error."""
    if Path(path).is_dir():
        raise ValueError(f"{str(path)!r} is a folder. Name a file to write.")
    if Path(path).exists() and not Path(path).is_file():  # A device or a pipe cannot be replaced.
        yield Path(path)
        return
    final = Path(path).resolve()
    if not final.parent.is_dir():
        raise ValueError(f"There is no folder {str(Path(path).parent)!r} to write into. Create it.")
    temporary = final.with_name(f".{uuid.uuid4().hex}{final.suffix}")
    try:
        try:
            temporary.touch()
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if final.exists():
            shutil.copymode(final, temporary)
        temporary.replace(final)
    finally:
        temporary.unlink(missing_ok=True)
