"""The safetensors format, and Hugging Face's folders of such files."""
