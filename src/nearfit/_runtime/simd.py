"""Vectors of floats for compiled code, as wide as suits the processor's registers.

They support ``+ - * /`` with each other and with scalars. Offsets count elements from the start
of a C-ordered array, and nothing is bounds-checked: arrays are padded with `padded`.
"""

import ctypes
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.polynomial import Chebyshev, Polynomial
from numpy.typing import NDArray

from nearfit._runtime.numba_hooks import cpu_features

# A float64 vector spans two registers, so that its halves hide each other's latency, and
# eight vectors fit in those of AVX2. NEON has twice as many registers, of half the width.
LANES = 16 if "+avx512f" in cpu_features() else 8
_SINGLE_LANES = 16  # Of a float32 vector.
POWERS = 16  # Lanes of `powers`: tricube (degree 9) times a cubic squared needs t^0 to t^15.
Lanes = Any  # A vector, as the annotations of compiled functions see it.

_INDEX = ir.IntType(32)


def padded(count: int) -> int:
    """Round up to whole float64 vectors."""
    return -(-count // LANES) * LANES


def aligned(shape: tuple[int, ...], dtype: Any = float) -> NDArray[Any]:
    """Allocate an array that starts on a cache line, so that no register straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    return np.ndarray(
        shape, dtype, raw, -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % 64
    )


class Vector(types.Type):
    """Numba's type for a vector."""

    def __init__(self, dtype: Any, count: int | None = None) -> None:
        self.dtype = dtype
        self.count = count or (LANES if dtype == types.float64 else _SINGLE_LANES)
        super().__init__(name=f"{dtype}x{self.count}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


def _constant(element: Any, values: Sequence[Any]) -> Any:
    return ir.Constant(ir.VectorType(element, len(values)), list(values))


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    scalar = context.cast(builder, value, kind, vector.dtype)
    first = builder.insert_element(empty, scalar, _INDEX(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_INDEX, vector.count)(None))


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    # Scalar arguments are broadcast to the result's vector type before `emit` sees them.
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(
            builder, *(_broadcast(context, builder, *p, signature.return_type) for p in pairs)
        )

    return lower


def _first_vector(*kinds: Any) -> Vector | None:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def _lanewise(emit: Callable[..., Any], *kinds: Any) -> Any:
    vector = _first_vector(*kinds)
    return vector and (vector(*kinds), _lowering(emit))


def _register_operator(symbol: Any, instruction: str) -> None:
    type_callable(symbol)(lambda context: lambda left, right: _first_vector(left, right))
    lower = _lowering(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    for operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(symbol, *operands)(lower)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _register_operator(getattr(operator, _name), _instruction)
    _register_operator(getattr(operator, "i" + _name), _instruction)


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any, count: int) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    vector = ir.VectorType(context.get_value_type(kind.dtype), count)
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


@intrinsic
def lanes(typing: Any, array: Any) -> Any:
    """Return the length of a vector in the array's precision: LANES for float64."""
    count = Vector(array.dtype).count
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


def _reading(array: Any, vectors: int = 1, stride: int = 1) -> Any:
    vector = Vector(array.dtype, vectors * Vector(array.dtype).count)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        offset = builder.mul(values[1], values[1].type(stride))
        address = _address(context, builder, array, values[0], offset, vector.count)
        return builder.load(address, align=4)

    return vector(array, types.intp), lower


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    """Return the vector at array.flat[offset]."""
    return _reading(array)


@intrinsic
def load_row(typing: Any, array: Any, row: Any) -> Any:
    """Return array[row], of a float64 array with LANES columns."""
    return _reading(array, stride=LANES)


@intrinsic
def load_pair(typing: Any, array: Any, offset: Any) -> Any:
    """Return two vectors at array.flat[offset] as one, whose long computations then overlap."""
    return _reading(array, vectors=2)


@intrinsic
def item(typing: Any, array: Any, offset: Any) -> Any:
    """Return array.flat[offset], without the test for a negative index."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.load(builder.gep(data, [values[1]]))

    return array.dtype(array, types.intp), lower


@intrinsic
def set_item(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    """Set array.flat[offset], without the test for a negative index."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        builder.store(values[2], builder.gep(data, [values[1]]))

    return types.none(array, types.intp, array.dtype), lower


def _writing(array: Any, vector: Vector, adds: bool, stride: int = 1) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        offset = builder.mul(values[1], values[1].type(stride))
        value = values[2]
        address = _address(context, builder, array, values[0], offset, vector.count)
        if array.dtype != vector.dtype:
            convert = builder.fpext if array.dtype == types.float64 else builder.fptrunc
            value = convert(value, ir.VectorType(context.get_value_type(array.dtype), vector.count))
        if adds:
            value = builder.fadd(builder.load(address, align=4), value, flags=["contract"])
        builder.store(value, address, align=4)

    return types.none(array, types.intp, vector), lower


@intrinsic
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write the vector at array.flat[offset], in the array's precision."""
    return _writing(array, vector, adds=False)


@intrinsic
def store_row(typing: Any, array: Any, row: Any, vector: Any) -> Any:
    """Set array[row], of a float64 array with LANES columns."""
    return _writing(array, vector, adds=False, stride=LANES)


@intrinsic
def add_to(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Add the vector to what is at array.flat[offset], in the array's precision."""
    return _writing(array, vector, adds=True)


@intrinsic
def full(typing: Any, like: Any, value: Any) -> Any:
    """Return `value` in every lane, of a vector like `like`, or in that array's precision."""
    vector = like if isinstance(like, Vector) else Vector(like.dtype)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _broadcast(context, builder, values[1], value, vector)

    return vector(like, value), lower


def _if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return _if_less(builder, b, a, a, b)


def _minimum(builder: Any, a: Any, b: Any) -> Any:
    return _if_less(builder, a, b, a, b)


@intrinsic
def if_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Return where(a < b, then, otherwise)."""
    return _lanewise(_if_less, a, b, then, otherwise)


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    """Return the larger in each lane."""
    return _lanewise(_maximum, a, b)


@intrinsic
def minimum(typing: Any, a: Any, b: Any) -> Any:
    """Return the smaller in each lane."""
    return _lanewise(_minimum, a, b)


def _bits(vector: Any) -> int:
    return 32 if isinstance(vector.type.element, ir.FloatType) else 64


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    full_name = f"llvm.{name}.v{kind.count}f{_bits(vectors[0])}"
    prototype = ir.FunctionType(kind, [kind] * len(vectors))
    function = builder.module.globals.get(full_name)
    return builder.call(function or ir.Function(builder.module, prototype, full_name), vectors)


@intrinsic
def sqrt(typing: Any, vector: Any) -> Any:
    """Return the square roots."""
    return _lanewise(lambda builder, x: _call(builder, "sqrt", x), vector)


@intrinsic
def absolute(typing: Any, vector: Any) -> Any:
    """Return the absolute values."""
    return _lanewise(lambda builder, x: _call(builder, "fabs", x), vector)


def _exp2_series(degree: int) -> list[float]:
    # 1 + f q(f), where q is the Taylor series of (2^f - 1) / f, economised on |f| <= 1/2.
    taylor = Polynomial([math.log(2) ** k / math.factorial(k) for k in range(1, 20)])
    economised = taylor.convert(domain=[-0.5, 0.5], kind=Chebyshev).truncate(degree)
    return [1.0, *map(float, economised.convert(kind=Polynomial).coef)]


def _exp2(builder: Any, x: Any) -> Any:
    # 2^x = 2^n 2^f with n = round(x) and |f| <= 1/2. Adding 1.5 * 2^mantissa rounds x and
    # leaves n in the low bits, from where it is shifted into the exponent of 2^f.
    bits = _bits(x)
    mantissa, floor, degree = (23, -50.0, 6) if bits == 32 else (52, -409.0, 11)

    def number(value: float) -> Any:
        return _constant(x.type.element, [value] * x.type.count)

    x = _maximum(builder, x, number(floor))  # Keeps products clear of slow subnormal numbers.
    magic = number(1.5 * 2.0**mantissa)
    rounded = builder.fadd(x, magic, flags=["contract"])  # Any flag keeps Numba's reassoc off.
    whole = builder.fsub(rounded, magic, flags=["contract"])
    fraction = builder.fsub(x, whole, flags=["contract"])
    terms = [number(term) for term in _exp2_series(degree)]
    square = builder.fmul(fraction, fraction)
    halves = []
    for *lower, series in terms[1::2], terms[2::2]:  # Odd and even terms: two short chains.
        for term in reversed(lower):
            series = _call(builder, "fmuladd", series, square, term)
        halves.append(series)
    series = _call(builder, "fmuladd", halves[1], fraction, halves[0])
    series = _call(builder, "fmuladd", series, fraction, terms[0])
    shift = _constant(ir.IntType(bits), [mantissa] * x.type.count)
    exponent = builder.shl(builder.bitcast(rounded, shift.type), shift)
    return builder.bitcast(builder.add(builder.bitcast(series, shift.type), exponent), x.type)


@intrinsic
def exp2(typing: Any, vector: Any) -> Any:
    """Return 2^x for x <= 0; results stop falling at 2^-50 (float32) or 2^-409 (float64)."""
    return _lanewise(_exp2, vector)


def _powers(builder: Any, base: Any) -> Any:
    # Lane j multiplies the squarings base^1, ^2, ^4 and ^8 that the bits of j name.
    ones = result = _constant(base.type.element, [1.0] * POWERS)
    for bit in 1, 2, 4, 8:
        named = _constant(ir.IntType(1), [int(lane & bit > 0) for lane in range(POWERS)])
        result = builder.fmul(result, builder.select(named, base, ones), flags=["contract"])
        base = builder.fmul(base, base, flags=["contract"])
    return result


@intrinsic
def powers(typing: Any, base: Any) -> Any:
    """Return 1, base, base^2, ... in a float64 vector of POWERS lanes."""
    return Vector(types.float64, POWERS)(base), _lowering(_powers)


def _reduction(combine: Callable[..., Any], vector: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        x = values[0]
        width = vector.count
        while width > 1:
            width //= 2
            low = builder.shuffle_vector(x, x, _constant(_INDEX, range(width)))
            high = builder.shuffle_vector(x, x, _constant(_INDEX, range(width, 2 * width)))
            x = combine(builder, low, high)
        return builder.extract_element(x, _INDEX(0))

    return vector.dtype(vector), lower


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """Return the sum of the lanes."""
    return _reduction(lambda builder, a, b: builder.fadd(a, b), vector)


@intrinsic
def totals(typing: Any, vectors: Any) -> Any:
    """Return the sums of a tuple of up to 8 float64 vectors, as the first of 8 lanes."""

    def halved(builder: Any, a: Any, b: Any, size: int) -> Any:
        # Each run of `size` lanes, in a and then in b, becomes the sum of its halves.
        firsts = [lane for lane in range(2 * a.type.count) if lane % size < size // 2]
        low = builder.shuffle_vector(a, b, _constant(_INDEX, firsts))
        high = builder.shuffle_vector(a, b, _constant(_INDEX, [i + size // 2 for i in firsts]))
        return builder.fadd(low, high, flags=["contract"])

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        parts = [builder.extract_value(values[0], i) for i in range(len(vectors))]
        size = LANES
        parts += [parts[0].type(None)] * (LANES - len(parts))
        while size > 1:
            parts = [
                halved(builder, a, b, size) for a, b in zip(parts[::2], parts[1::2], strict=True)
            ]
            size //= 2
        return builder.shuffle_vector(parts[0], parts[0], _constant(_INDEX, range(8)))

    return Vector(types.float64, 8)(vectors), lower


@intrinsic
def smallest(typing: Any, vector: Any) -> Any:
    """Return the smallest lane."""
    return _reduction(_minimum, vector)


@intrinsic
def largest(typing: Any, vector: Any) -> Any:
    """Return the largest lane."""
    return _reduction(_maximum, vector)


def _counting(comparison: str, vector: Vector, bound: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        limit = _broadcast(context, builder, values[1], bound, vector)
        mask = builder.fcmp_ordered(comparison, values[0], limit)
        bits = builder.bitcast(mask, ir.IntType(vector.count))
        return builder.ctpop(builder.zext(bits, context.get_value_type(types.intp)))

    return types.intp(vector, bound), lower


@intrinsic
def count_below(typing: Any, vector: Any, bound: Any) -> Any:
    """Return how many lanes are less than the scalar `bound`."""
    return _counting("<", vector, bound)


@intrinsic
def count_up_to(typing: Any, vector: Any, bound: Any) -> Any:
    """Return how many lanes are at most the scalar `bound`."""
    return _counting("<=", vector, bound)
