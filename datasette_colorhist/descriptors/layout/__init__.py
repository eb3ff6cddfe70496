"""The spatial arrangement of colours in an image or a sketch."""
