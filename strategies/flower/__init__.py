"""Both Flower APIs: replies, metrics, the wrapped strategy's state and privacy wrappers."""
