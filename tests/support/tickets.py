"""An `--app` whose agent has typed output, with a validator that a test can hold up."""

from pathlib import Path

from pydantic import BaseModel, field_validator

from remit import Agent
from tests.support import effects


class Ticket(BaseModel):
    subject: str
    urgent: bool = False

    @field_validator("subject")
    @classmethod
    def _tagged(cls, subject):
        if subject.islower():
            raise ValueError("Start with a capital.")
        if subject == "Slow" and not Path("go").exists():
            effects.append("validating", wait_for="go")
        return f"[T] {subject}"


triage = Agent("triage", tools=[effects.append, effects.publish], output=Ticket)
