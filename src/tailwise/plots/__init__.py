"""Data in, a matplotlib Figure out. `style.save` writes it."""
