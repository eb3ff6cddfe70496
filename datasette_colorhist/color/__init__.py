"""Colour spaces, their quantisation, colour names and colour text."""
