"""The next character of a role in Shakespeare's plays."""
