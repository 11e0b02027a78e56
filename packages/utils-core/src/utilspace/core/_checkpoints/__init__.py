"""Saving and loading trees."""
