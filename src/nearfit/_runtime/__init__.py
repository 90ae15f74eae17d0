"""Compiling, vectors, threads, progress, messages and atomic writes."""
