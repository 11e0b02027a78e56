"""Mappings and sequences."""
