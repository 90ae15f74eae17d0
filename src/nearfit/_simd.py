"""Vectors of 16 floats for compiled code.

LLVM maps them onto whatever registers the processor has. They support ``+ - * /`` with
each other and with scalars. Offsets count elements from the start of a C-ordered array,
and nothing is bounds-checked: arrays are padded with `padded`.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

LANES = 16
Lanes = Any  # A vector, as the annotations of compiled functions see it.

_INDEX = ir.IntType(32)


def padded(count: int) -> int:
    """Round up to whole vectors."""
    return -(-count // LANES) * LANES


def aligned(shape: tuple[int, ...], dtype: Any = float) -> NDArray[Any]:
    """Allocate an array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


class Vector(types.Type):
    """Numba's type for LANES floats."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"{dtype}x{LANES}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


def _constant(element: Any, values: Any) -> Any:
    return ir.Constant(ir.VectorType(element, len(values)), list(values))


def _broadcast(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    first = builder.insert_element(empty, scalar, _INDEX(0))
    return builder.shuffle_vector(first, empty, _constant(_INDEX, [0] * LANES))


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    # Scalar arguments are broadcast to the result's vector type before `emit` sees them.
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        dtype = signature.return_type.dtype
        vectors = [
            value
            if isinstance(kind, Vector)
            else _broadcast(builder, context.cast(builder, value, kind, dtype))
            for value, kind in zip(values, signature.args, strict=True)
        ]
        return emit(builder, *vectors)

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


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    vector = context.get_value_type(Vector(kind.dtype))
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    """Return array.flat[offset : offset + LANES]."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=4)

    return Vector(array.dtype)(array, types.intp), lower


@intrinsic
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Set array.flat[offset : offset + LANES], converting to the array's precision."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, array, *values[:2])
        value = values[2]
        if array.dtype != vector.dtype:
            convert = builder.fpext if array.dtype == types.float64 else builder.fptrunc
            value = convert(value, context.get_value_type(Vector(array.dtype)))
        builder.store(value, address, align=4)

    return types.none(array, types.intp, vector), lower


@intrinsic
def full(typing: Any, like: Any, value: Any) -> Any:
    """Return `value` in every lane, in the precision of the array or vector `like`."""
    convert = _lowering(lambda builder, vector: vector)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return convert(context, builder, signature.return_type(value), values[1:])

    return Vector(like.dtype)(like, value), lower


@intrinsic
def widen(typing: Any, vector: Any) -> Any:
    """Convert to float64."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if vector.dtype == types.float64:
            return values[0]
        return builder.fpext(values[0], ir.VectorType(ir.DoubleType(), LANES))

    return Vector(types.float64)(vector), lower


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


def _is_single(vector: Any) -> bool:
    return isinstance(vector.type.element, ir.FloatType)


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    full_name = f"llvm.{name}.v{LANES}f{32 if _is_single(vectors[0]) else 64}"
    prototype = ir.FunctionType(kind, [kind] * len(vectors))
    return builder.call(
        cgutils.get_or_insert_function(builder.module, prototype, full_name), vectors
    )


@intrinsic
def sqrt(typing: Any, vector: Any) -> Any:
    """Return the square roots."""
    return _lanewise(lambda builder, x: _call(builder, "sqrt", x), vector)


@intrinsic
def absolute(typing: Any, vector: Any) -> Any:
    """Return the sizes."""
    return _lanewise(lambda builder, x: _call(builder, "fabs", x), vector)


def _exp2(builder: Any, x: Any) -> Any:
    # 2^x = 2^n 2^f with n = round(x) and |f| <= 1/2. Adding 1.5 * 2^mantissa + bias leaves n's
    # exponent field in the low bits. The Taylor series of 2^f is cut below half an ulp.
    bits, mantissa, bias, order = (32, 23, 127, 7) if _is_single(x) else (64, 52, 1023, 12)

    def number(value: float) -> Any:
        return _constant(x.type.element, [value] * LANES)

    # The floor keeps products of results clear of slow subnormal numbers.
    x = _maximum(builder, x, number(-(bias // 2.5)))
    magic = number(1.5 * 2.0**mantissa + bias)
    whole = _call(builder, "rint", x)
    rounded, fraction = builder.fadd(whole, magic), builder.fsub(x, whole)
    terms = [number(math.log(2) ** power / math.factorial(power)) for power in range(order + 1)]
    square, halves = builder.fmul(fraction, fraction), []
    for *lower, series in terms[1::2], terms[2::2]:  # Odd and even terms: two short chains.
        for term in reversed(lower):
            series = _call(builder, "fmuladd", series, square, term)
        halves.append(series)
    series = _call(builder, "fmuladd", halves[1], fraction, halves[0])
    series = _call(builder, "fmuladd", series, fraction, terms[0])
    shift = _constant(ir.IntType(bits), [mantissa] * LANES)
    exponent = builder.shl(builder.bitcast(rounded, shift.type), shift)
    return builder.fmul(series, builder.bitcast(exponent, x.type))


@intrinsic
def exp2(typing: Any, vector: Any) -> Any:
    """Return 2^x for x <= 0; results stop falling at 2^-50 (float32) or 2^-409 (float64)."""
    return _lanewise(_exp2, vector)


def _powers(builder: Any, base: Any) -> Any:
    # Lane j multiplies the squarings base^1, ^2, ^4 and ^8 that the bits of j name.
    ones = result = _constant(base.type.element, [1.0] * LANES)
    for bit in 1, 2, 4, 8:
        named = _constant(ir.IntType(1), [int(lane & bit > 0) for lane in range(LANES)])
        result = builder.fmul(result, builder.select(named, base, ones))
        base = builder.fmul(base, base)
    return result


@intrinsic
def powers(typing: Any, base: Any) -> Any:
    """Return 1, base, base^2, ... in float64."""
    return Vector(types.float64)(base), _lowering(_powers)


@intrinsic
def shift_up(typing: Any, vector: Any) -> Any:
    """Move every lane up by one: multiply the polynomial with these coefficients by t."""

    def emit(builder: Any, x: Any) -> Any:
        zeros = _constant(x.type.element, [0.0] * LANES)
        return builder.shuffle_vector(x, zeros, _constant(_INDEX, [LANES, *range(LANES - 1)]))

    return _lanewise(emit, vector)


def _reduction(combine: Callable[..., Any], vector: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        x, width = values[0], LANES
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
def smallest(typing: Any, vector: Any) -> Any:
    """Return the smallest lane."""
    return _reduction(_minimum, vector)


@intrinsic
def largest(typing: Any, vector: Any) -> Any:
    """Return the largest lane."""
    return _reduction(_maximum, vector)


@intrinsic
def any_below(typing: Any, vector: Any, bound: Any) -> Any:
    """Return whether some lane is at most the scalar `bound`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        limit = _broadcast(builder, context.cast(builder, values[1], bound, vector.dtype))
        mask = builder.bitcast(builder.fcmp_ordered("<=", values[0], limit), ir.IntType(LANES))
        return builder.icmp_unsigned("!=", mask, mask.type(0))

    return types.boolean(vector, bound), lower
