"""What a client does with its turn: train honestly, poison the model, or claim more than it has."""
