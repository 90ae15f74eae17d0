"""Records in time: their sampling, past inputs, forward validation and the live correction."""
