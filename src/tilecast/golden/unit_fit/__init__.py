"""Fitting a model of a matrix unit to the dump of a product."""
