import numpy as np
import pytest

from nearfit._runtime import simd
from nearfit._runtime.jit import kernel


@kernel
def fill_exp2(x, result):
    for i in range(0, x.size, simd.lanes(x)):
        simd.store(result, i, simd.exp2(simd.load(x, i)))


def apply_exp2(x):
    result = np.empty_like(x)
    fill_exp2(x, result)
    return result


@pytest.mark.parametrize(("dtype", "lowest"), [(np.float32, -50), (np.float64, -409)])
def test_exp2_is_right_to_two_ulps_and_levels_off(dtype, lowest):
    x = np.linspace(lowest, 0, 160_000).astype(dtype)
    np.testing.assert_allclose(apply_exp2(x), 2.0 ** x.astype(float), rtol=2 * np.finfo(dtype).eps)
    assert (apply_exp2(np.full(16, -np.inf, dtype)) == 2.0**lowest).all()
