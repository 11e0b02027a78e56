"""What an npz archive may hold."""

MAX_MEMBERS = 1_000_000
MAX_DIRECTORY_BYTES = 256 << 20
MAX_HEADER_BYTES = 65_535  # of one array; the most that version 1 of the npy format can state
MAX_RECORD_BYTES = 64 << 20  # dtype names, and a tree's structure, strings and numbers
MAX_EMPTY_ELEMENTS = 1_000_000  # of a dtype such as V0, which takes no bytes
MAX_EXPANSION = 1032  # deflate's own bound: a match of 258 bytes takes two bits or more
