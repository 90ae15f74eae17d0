"""Support vector regression on our own solvers."""
