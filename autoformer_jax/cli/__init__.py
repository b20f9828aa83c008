"""The `autoformer` command."""
