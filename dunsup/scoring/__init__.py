"""Applying fitted models to rows, and handing the results back in the input's own form."""
