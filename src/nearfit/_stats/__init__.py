"""Small numerics on arrays: robust scales, warps, ridge, folds and ensemble weights."""
