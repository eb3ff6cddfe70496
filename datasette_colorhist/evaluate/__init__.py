"""Measuring the ranking methods against labels or ratings."""
