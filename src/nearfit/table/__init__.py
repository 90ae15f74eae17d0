"""From the columns of a table to numbers: kinds, missing values, categories and dates."""
