"""Who is asking."""

from dataclasses import dataclass

from remit.domain.errors import Forbidden


@dataclass(frozen=True, slots=True)
class Actor:
    """A person, or an agent acting for its owner. An agent is never an admin."""

    user_id: str
    is_admin: bool = False
    agent_id: int | None = None
    run_id: str | None = None  # set for a run's own token or tools

    @property
    def is_person(self) -> bool:
        return self.agent_id is None and self.run_id is None

    def require_person(self, action: str) -> None:
        if not self.is_person:
            raise Forbidden(f"Only a person can {action}. Use a person's key, not an agent's.", code="person_only")

    def require_admin(self, action: str) -> None:
        if not (self.is_person and self.is_admin):
            raise Forbidden(f"Only an admin can {action}. Ask one, or leave it out.", code="admin_only")


@dataclass(frozen=True, slots=True)
class Lease:
    """A claim on a running run. It is void once the run's fence has moved."""

    run_id: str
    fence: int
    task_id: int | None = None
    goal_id: int | None = None
