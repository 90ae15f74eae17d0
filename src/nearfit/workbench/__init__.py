"""`fit` and `TableModel`: roles, groups, time, held-out scores and checks."""
