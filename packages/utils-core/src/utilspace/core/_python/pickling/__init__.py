"""Copying and sending objects, together with the code that they need."""
