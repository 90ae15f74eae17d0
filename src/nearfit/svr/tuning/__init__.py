"""The metric, the marginal likelihood, C and epsilon: for one SVR and for cells alike."""
