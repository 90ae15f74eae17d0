"""Tests of new rows against healthy ones, their causes, and events."""
