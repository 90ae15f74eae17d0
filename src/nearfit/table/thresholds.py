"""What counts as few, wherever a table is read."""

# What happens in a smaller share of the rows is an exception: a slip, an outage or a remark. With
# more, structure would be set aside; with less, slips would be fitted (tests/guesses, tests/io).
RARE = 0.1
# Of the items in a note or a picture, as in `listing`. More would bury the first.
MAX_LISTED = 12
