"""A goal's engine: a run ends, a verdict is given, a task ends, and the next ones start."""
