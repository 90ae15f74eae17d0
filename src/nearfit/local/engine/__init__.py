"""Exact local polynomial regression, on plain arrays (Cleveland 1979; Cleveland and Devlin 1988).

At each query, with window K, row weights w and the polynomial's terms B:

    minimise over c   sum_i w_i K(|x_i - query| / radius) (y_i - B(x_i - query)'c)^2

The fitted value is c[0]. Each fast path solves the normal equations, and leaves a query to the QR
solve of `least_squares` if that would lose digits. The `local` benchmarks time the fast paths.
"""
