"""Finding, checking and loading the two models."""
