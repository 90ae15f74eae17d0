"""Array types that the annotations share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Always float64. NumPy's stubs lose that in ordinary arithmetic and call weighted counts integers.
Floats = NDArray[Any]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
