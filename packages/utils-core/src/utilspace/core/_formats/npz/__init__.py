"""The one npz engine: `archives` is its front, and the other modules each know one layer."""
