"""The dashboard and the goal report: Jinja templates, one stylesheet and one script."""
