"""The dominant colours of an image, and the palette and tags derived from them."""
