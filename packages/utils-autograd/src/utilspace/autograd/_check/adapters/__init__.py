"""What is particular to each framework. None is imported: its arrays prove it loaded."""
