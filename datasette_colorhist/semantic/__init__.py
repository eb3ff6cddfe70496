"""The optional neural model. Its libraries are imported only when a model is loaded."""
