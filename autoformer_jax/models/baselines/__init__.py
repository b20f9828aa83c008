"""The models that Autoformer is compared with."""
