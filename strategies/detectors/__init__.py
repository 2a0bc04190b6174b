"""What is read from a round's updates."""
