"""The container of a model file: a zip of one JSON document and .npy arrays, with a checksum."""

import hashlib
import io
import json
import math
import os
import zipfile
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearfit import __version__
from nearfit._runtime.atomic import replacing
from nearfit._runtime.messages import shortened

FORMAT = "nearfit-model"
VERSION = 3
MAX_BYTES = 8 * 2**30
_MAX_DOCUMENT_BYTES = 256 * 2**20
_MAX_COMPRESSION = 100  # Of a file beyond 64 MB; see `_is_worth_packing`.
_DOCUMENT = "model.json"
_CHECKSUM = "sha256.txt"
_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, OverflowError

Path = str | os.PathLike[str]
Store = Callable[[np.ndarray], int]  # Writes an array and returns its number.


class ModelFileError(ValueError):
    """A file that cannot be loaded, with a message that is ready for the user."""


def damaged(path: Path, detail: object) -> ModelFileError:
    """Return the error for a model file that is not as it was written."""
    return ModelFileError(
        f"{str(path)!r} is cut short or damaged ({detail}). Copy or fit it again."
    )


def newer(path: Path, detail: str) -> ModelFileError:
    """Return the error for a whole model file that this release does not understand."""
    return ModelFileError(
        f"{str(path)!r} was written by a newer release: {detail}. Upgrade nearfit."
    )


def write_archive(path: Path, describe: Callable[[Store], Any]) -> None:
    """Write, atomically, the document that `describe` returns and the arrays that it stores.

    Arrays go to disk as they come, so a model need never be whole in memory. Equal arrays are
    stored once, and equal models give equal bytes.
    """
    checksum = hashlib.sha256()
    numbers = dict[bytes, int]()
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        unpacked = 0

        def add(name: str, content: bytes, most: int) -> None:
            nonlocal unpacked
            if len(content) > most or unpacked + len(content) > MAX_BYTES:
                raise ValueError(
                    f"This model is beyond the {MAX_BYTES >> 30} GB that a model file holds. "
                    "Fit fewer rows, or keep it on the workers with nearfit.cluster."
                )
            checksum.update(content)
            unpacked += len(content)
            method = zipfile.ZIP_DEFLATED if _is_worth_packing(content) else zipfile.ZIP_STORED
            archive.writestr(zipfile.ZipInfo(name), content, method, compresslevel=6)

        def store(array: np.ndarray) -> int:
            buffer = io.BytesIO()
            # By column, because a column's values are alike, and so pack better.
            np.save(buffer, np.asfortranarray(array, _narrowest(array).newbyteorder("<")), False)
            key = hashlib.sha256(buffer.getbuffer()).digest()
            if key not in numbers:
                numbers[key] = len(numbers)
                add(f"arrays/{numbers[key]}.npy", buffer.getvalue(), MAX_BYTES)
            return numbers[key]

        header = {"format": FORMAT, "version": VERSION, "written_by": __version__}
        text = json.dumps(header | {"model": describe(store)}, allow_nan=False)
        add(_DOCUMENT, text.encode(), _MAX_DOCUMENT_BYTES)
        add(_CHECKSUM, checksum.hexdigest().encode(), MAX_BYTES)


def _narrowest(array: np.ndarray) -> np.dtype:
    # The type of fewest bytes that holds every value exactly.
    if array.dtype.kind == "i":
        return np.min_scalar_type(-1 - int(np.abs(array).max(initial=0)))
    with np.errstate(over="ignore"):
        is_single = array.dtype == float and np.array_equal(array, array.astype("f4"), True)
    return np.dtype("f4") if is_single else array.dtype


def _is_worth_packing(content: bytes) -> bool:
    # A large member that packs too well stays whole, or its file would pass for a zip bomb.
    if len(content) < 8 << 20:
        return True
    sample = b"".join(content[i : i + 4096] for i in range(0, len(content), len(content) // 64))
    return 1.2 < len(sample) / len(zlib.compress(sample, 1)) < _MAX_COMPRESSION / 4


class Contents(NamedTuple):
    """What a model file holds."""

    version: int
    model: Any
    arrays: list[np.ndarray]


def read_archive(path: Path) -> Contents:
    """Read a model file whose checksum holds."""
    foreign = ModelFileError(
        f"{str(path)!r} is not a nearfit model. Make one with `nearfit fit` or nearfit.save."
    )
    with open(path, "rb") as file:
        if file.read(2) != b"PK":
            raise foreign
        try:
            with zipfile.ZipFile(file) as archive:
                if _DOCUMENT not in archive.namelist():
                    raise foreign
                _check_size(path, archive)
                text = archive.read(_DOCUMENT)
                document = json.loads(text)
                if not isinstance(document, dict) or document.get("format") != FORMAT:
                    raise foreign
                if document["version"] > VERSION:
                    raise newer(path, f"its format is version {document['version']}, not {VERSION}")
                checksum = hashlib.sha256()
                arrays = []
                for number in range(sum(name.endswith(".npy") for name in archive.namelist())):
                    content = archive.read(f"arrays/{number}.npy")
                    checksum.update(content)
                    arrays.append(_parse_array(content))
                checksum.update(text)
                if archive.read(_CHECKSUM) != checksum.hexdigest().encode():
                    raise damaged(path, "its checksum differs")
                if unknown := document.keys() - {"format", "version", "written_by", "model"}:
                    raise newer(path, f"it has the key {shortened(min(unknown))!r}")
                return Contents(document["version"], document["model"], arrays)
        except ModelFileError:
            raise
        except (*_DAMAGE, OSError, ValueError, KeyError, TypeError) as error:
            raise damaged(path, error) from None


def _check_size(path: Path, archive: zipfile.ZipFile) -> None:
    size = sum(member.file_size for member in archive.infolist())
    most = min(MAX_BYTES, max(64 * 2**20, _MAX_COMPRESSION * os.path.getsize(path)))
    if size > most or archive.getinfo(_DOCUMENT).file_size > _MAX_DOCUMENT_BYTES:
        raise ModelFileError(
            f"{str(path)!r} would unpack to {size / 2**20:,.0f} MB, beyond the limit for a model "
            "file of its size. Use the file as nearfit wrote it."
        )


def _parse_array(content: bytes) -> np.ndarray:
    header = io.BytesIO(content)
    np.lib.format.read_magic(header)
    shape, by_column, dtype = np.lib.format.read_array_header_1_0(header)
    if dtype.kind not in "fiu":
        raise ValueError(f"an array has the type {dtype}")
    array = np.frombuffer(content, dtype, math.prod(shape), header.tell())
    widest = {"i": np.int64, "f": np.float64}.get(dtype.kind, dtype.newbyteorder("="))
    return array.reshape(shape, order="F" if by_column else "C").astype(widest, order="C")
