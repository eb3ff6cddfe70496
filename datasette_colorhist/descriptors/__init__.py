"""Image descriptors: how each is extracted, serialized and compared."""
