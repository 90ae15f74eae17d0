"""From the columns of a table to numbers: kinds, gaps, categories and dates."""
