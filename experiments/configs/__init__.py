"""Example configs, each a file with get_config()."""
