"""From held-out residuals to the predictive distribution."""
