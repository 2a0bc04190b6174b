"""The one pass over a round's updates, and its kernel."""
