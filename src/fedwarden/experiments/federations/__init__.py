"""Federations drawn at random: the yardstick of the judgement, and what it is fitted on."""
