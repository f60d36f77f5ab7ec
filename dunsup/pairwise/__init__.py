"""Methods that work on dissimilarities: they solve on a sample, and assign the other rows."""
