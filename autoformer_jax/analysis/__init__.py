"""Reports and plots about a data set, and about what a trained model does with it."""
