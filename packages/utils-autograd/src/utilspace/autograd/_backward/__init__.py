"""Helpers for writing backward passes."""
