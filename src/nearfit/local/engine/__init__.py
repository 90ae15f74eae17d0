"""Exact weighted polynomial fits in windows, on plain arrays."""
