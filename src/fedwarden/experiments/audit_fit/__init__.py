"""`fedwarden bench fit-audit`: fit the size audit's reader on federations that are drawn at random."""
