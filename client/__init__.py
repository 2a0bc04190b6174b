"""A hospital's side of a federation."""
