"""Sampling on OpenAI-compatible servers, once they have shown that they hold the right weights."""
