"""Which rows of a table are held out together, and the scores on them."""
