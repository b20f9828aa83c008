"""Windows that are read as training needs them, from corpora and from a user's own series."""
