"""The default model for a table: a weighted mean of several candidates' quantiles."""
