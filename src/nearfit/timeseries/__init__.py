"""Records in time: past inputs, calendar cycles and forward validation."""
