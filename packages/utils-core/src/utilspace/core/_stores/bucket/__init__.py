"""The store of `s3://`, `gs://` and `az://`, over obstore."""
