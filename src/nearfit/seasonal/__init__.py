"""Trend and seasons: STL, and the stages behind `decompose`."""
