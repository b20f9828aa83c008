"""From a user's table, as it was saved, to regular series."""
