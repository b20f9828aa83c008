"""The pretrained model, which forecasts a series that it has never seen."""
