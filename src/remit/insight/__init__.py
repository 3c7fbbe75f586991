"""Questions that the step table answers: explanations, statistics, evals and traces."""
