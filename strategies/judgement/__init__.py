"""From evidence over time to standing and weights."""
