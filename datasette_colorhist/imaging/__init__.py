"""Decoding of images to pixels and thumbnails. This is the only package that opens images."""
