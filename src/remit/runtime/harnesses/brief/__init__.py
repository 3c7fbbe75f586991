"""What a run is told about its folder and its check, beside its own prompts."""

from remit.runtime.harnesses.brief.compose import Brief, brief_for

__all__ = ["Brief", "brief_for"]
