"""Wire dialects, prices and the way from a model name to an endpoint."""
