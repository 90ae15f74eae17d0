"""What the migrations share. They work on a file's JSON, and know none of today's classes."""

from typing import Any

import numpy as np

Json = Any


def moved(source: Json, keys: str) -> Json:
    """Remove those of the keys that the node has, and return them with their values."""
    return {key: source.pop(key) for key in keys.split() if key in source}


class Migration:
    """A file's arrays, to which a migration may add."""

    def __init__(self, arrays: list[np.ndarray]) -> None:
        self.arrays = arrays

    def read(self, node: Json) -> np.ndarray:
        return self.arrays[node["number"]]

    def array(self, values: np.ndarray) -> Json:
        self.arrays.append(np.ascontiguousarray(values))
        return {"type": "array", "number": len(self.arrays) - 1}
