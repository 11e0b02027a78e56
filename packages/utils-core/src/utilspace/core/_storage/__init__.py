"""Locks and downloads."""
