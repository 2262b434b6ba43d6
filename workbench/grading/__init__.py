"""Deciding whether a response is right."""
