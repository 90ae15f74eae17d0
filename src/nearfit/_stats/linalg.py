"""Cholesky factors by SciPy's LAPACK, called without the GIL and in steps short enough for Ctrl-C.

Matrices are the lower triangles of C-ordered arrays, which may be views with longer rows.
To Fortran, these are upper triangles. Integers are passed as 64 bits, which a little-endian
machine reads rightly whether LAPACK was built for 32 or for 64.
"""

import ctypes
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from nearfit._runtime.threads import run_chunks
from nearfit._runtime.types import Floats

_ONE_STEP = 2000  # Rows that one LAPACK call factors in a fraction of a second.
_PANEL = 256  # Columns a step beyond that: more make quicker products, fewer a prompter Ctrl-C.
_SMALL = 100  # Up to this many rows, one LAPACK call beats the overhead of several.


@cache
def _routine(name: str, arguments: int) -> Any:
    library = "cython_blas" if name in ("dtrmm", "dtrsm", "dtrsv") else "cython_lapack"
    address = get_cython_function_address(f"scipy.linalg.{library}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)


@lru_cache(1024)
def _pointer_to(integer: int) -> Any:
    return ctypes.byref(ctypes.c_int64(integer))


def _call(name: str, *arguments: Any) -> None:
    # A matrix becomes its address and its leading dimension.
    pointers: list[Any] = []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            lead = max(argument.strides[0] // 8, argument.shape[1], 1)
            pointers += [argument.ctypes.data, _pointer_to(lead)]
        elif isinstance(argument, bytes):
            pointers.append(argument)
        else:
            is_integer = isinstance(argument, int)
            pointers.append(_pointer_to(argument) if is_integer else ctypes.byref(argument))
    _routine(name, len(pointers))(*pointers)


def _lapack(name: str, matrix: Floats, *flags: bytes) -> None:
    info = ctypes.c_int64()
    _call(name, b"U", *flags, len(matrix), matrix, info)
    if info.value:
        raise np.linalg.LinAlgError("The matrix is not positive definite.")


def solve_lower(factor: Floats, rows: Floats, transposed: bool = False) -> Floats:
    """Replace each of the `rows`, b, by the x of L x = b, or of L'x = b; return them."""
    flags = b"L", b"U", b"N" if transposed else b"T", b"N"
    _call("dtrsm", *flags, len(factor), len(rows), ctypes.c_double(1), factor, rows)
    return rows


def cholesky(matrix: Floats) -> Floats:
    """Overwrite the lower triangle with L, where L L' is the matrix; return the array."""
    n = len(matrix)
    if n <= _ONE_STEP:
        _lapack("dpotrf", matrix)
        return matrix
    for start in range(0, n, _PANEL):
        done = matrix[start:, :start]
        panel = matrix[start:, start : start + _PANEL]
        size = panel.shape[1]
        panel[:size] = np.tril(panel[:size]) - done[:size] @ done[:size].T
        _lapack("dpotrf", panel[:size])

        def finish(a: int, b: int, done: Floats = done, panel: Floats = panel) -> None:
            rows = slice(_PANEL + a, _PANEL + b)
            panel[rows] -= done[rows] @ done[:_PANEL].T
            solve_lower(panel[:_PANEL], panel[rows])

        run_chunks(finish, n - start - size, 2 * _PANEL)
    return matrix


def cholesky_solve(factor: Floats, rows: Floats) -> Floats:
    """Return A^-1 b for each of the `rows`, b, given A's factor."""
    rows = np.array(rows, order="C")
    if len(factor) <= _SMALL:
        _call("dpotrs", b"U", len(factor), len(rows), factor, rows, ctypes.c_int64())
        return rows
    for column in rows[:, :, None]:  # For so few, this beats repacking a large factor.
        for form in b"T", b"N":
            _call("dtrsv", b"U", form, b"N", len(factor), factor, column)
    return rows


def multiply_lower(factor: Floats, rows: Floats) -> Floats:
    """Replace each of the `rows`, b, by L b; return them."""
    _call("dtrmm", b"L", b"U", b"T", b"N", len(factor), len(rows), ctypes.c_double(1), factor, rows)
    return rows


def invert_lower(factor: Floats) -> Floats:
    """Overwrite a lower triangle with its inverse; return the array."""
    # [[A, 0], [B, C]]^-1 has the corner -C^-1 B A^-1. Products are quicker than dtrtri.
    if len(factor) <= _SMALL:
        _lapack("dtrtri", factor, b"N")
        return factor
    half = len(factor) // 16 * 8
    first = factor[:half, :half]
    corner = factor[half:, :half]
    second = factor[half:, half:]
    for side, part, sign in (b"L", first, 1), (b"R", second, -1):
        invert_lower(part)
        _call(
            "dtrmm", side, b"U", b"N", b"N", half, len(corner), ctypes.c_double(sign), part, corner
        )
    return factor


def invert(factor: Floats) -> Floats:
    """Overwrite a factor with the lower triangle of A^-1; return the array."""
    _lapack("dlauum", invert_lower(factor))
    return factor


def inverse_diagonal(factor: Floats) -> Floats:
    """Return the diagonal of A^-1: the squared column norms of L^-1."""
    n = len(factor)
    diagonal = np.empty(n)

    def work(a: int, b: int) -> None:
        columns = solve_lower(factor[a:, a:], np.eye(b - a, n - a))
        diagonal[a:b] = np.einsum("ij,ij->i", columns, columns)

    run_chunks(work, n, _PANEL // 2)
    return diagonal


def principal_axis(points: Floats) -> Floats:
    """Return the unit direction of greatest spread, with its largest entry positive."""
    centered = points - points.mean(axis=0)
    if len(points) < points.shape[1]:  # The smaller product has the same leading eigenvalue.
        direction = np.linalg.eigh(centered @ centered.T)[1][:, -1] @ centered
        direction /= np.linalg.norm(direction) or 1
    else:
        direction = np.linalg.eigh(centered.T @ centered)[1][:, -1]
    return direction * np.sign(direction[np.abs(direction).argmax()])
