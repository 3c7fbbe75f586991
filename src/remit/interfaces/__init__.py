"""The ways in. Each parses its input, calls one operation and renders the result."""
