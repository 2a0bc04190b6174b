"""`fedwarden bench fit`: all that is fitted, rebuilt from random federations."""
