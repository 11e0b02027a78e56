"""`get_file`: the download cache, and the transfers that fill it."""
