"""Piecewise support vector regression."""
