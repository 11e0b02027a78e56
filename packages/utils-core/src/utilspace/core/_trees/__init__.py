"""Nested containers: walking, summarising and comparing them."""
