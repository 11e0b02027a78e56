"""The lock file. `lock_file` is the front, and the other modules are its steps."""
