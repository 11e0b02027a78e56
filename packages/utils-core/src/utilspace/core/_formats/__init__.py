"""File formats, and the one interface through which arrays are read from them."""
