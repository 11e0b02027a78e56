"""The npz engine: `reading` and `writing` are its front, and the other modules its layers."""
