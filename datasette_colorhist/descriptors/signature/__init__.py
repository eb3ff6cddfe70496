"""The vector of colour and texture behind the method `auto`."""
