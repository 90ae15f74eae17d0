"""Files that appear whole or not at all."""

import os
import re
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def _descriptor(path: Path) -> int | None:
    # The open descriptor that a name such as /dev/stdout stands for.
    for _ in range(8):
        if re.fullmatch(r"/dev/fd|/proc/\d+(/task/\d+)?/fd", os.path.realpath(path.parent)):
            return int(path.name) if path.name.isdigit() else None
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the block ends without error."""
    if Path(path).is_dir():
        raise ValueError(f"{str(path)!r} is a folder. Name a file to write.")
    if Path(path).exists() and not Path(path).is_file():  # A device or a pipe cannot be replaced.
        yield Path(path)
        return
    if (descriptor := _descriptor(Path(path))) is not None:
        # The shell opened that file, perhaps to append: it must be neither replaced nor reopened.
        with tempfile.TemporaryDirectory() as folder:
            yield (whole := Path(folder, "output"))
            with whole.open("rb") as source, open(descriptor, "wb", closefd=False) as stream:
                shutil.copyfileobj(source, stream)
        return
    final = Path(os.path.realpath(path))
    if final.is_symlink():
        raise ValueError(f"{str(path)!r} is a loop of symbolic links. Name another file.")
    if not final.parent.is_dir():
        raise ValueError(f"There is no folder {str(Path(path).parent)!r} to write into. Create it.")
    temporary = final.with_name(f".{uuid.uuid4().hex}{final.suffix}")
    try:
        try:
            temporary.touch()
            mode = (final if final.exists() else temporary).stat().st_mode
            temporary.chmod(0o600)  # Private until it is whole.
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.chmod(stat.S_IMODE(mode))
        temporary.replace(final)
    finally:
        temporary.unlink(missing_ok=True)
