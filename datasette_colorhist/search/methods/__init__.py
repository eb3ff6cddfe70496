"""The ranking methods, one module for each, and the indexes that they share."""
