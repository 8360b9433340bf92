"""Read the columns of a table, and encode them as features."""
