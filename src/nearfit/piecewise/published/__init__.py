"""The published p-p-SVR: its partition and its pre-selection."""
