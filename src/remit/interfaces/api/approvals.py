"""Routes for approvals."""

from typing import Literal

from fastapi import APIRouter

from remit.domain.specs import (
    Consent,
    Refusal,
)
from remit.interfaces.http.caller import Cursor, Limit, Who
from remit.services.core import views
from remit.services.core.paging import DEFAULT_LIMIT
from remit.services.core.views import Page
from remit.services.operations import approvals

router = APIRouter(prefix="/approvals", tags=["approvals"])


@router.get("")
async def list_approvals(
    who: Who,
    status: Literal["pending", "approved", "rejected", "cancelled", "all"] = "pending",
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[views.Approval]:
    return await who.read(approvals.page, status=None if status == "all" else status, cursor=cursor, limit=limit)


@router.get("/{approval_id}")
async def get_approval(who: Who, approval_id: str) -> views.Approval:
    return await who.read(approvals.get, approval_id)


@router.post("/{approval_id}/approve")
async def approve(who: Who, approval_id: str, consent: Consent | None = None) -> views.Approval:
    consent = consent or Consent()
    return await who.write(approvals.approve, approval_id, **consent.model_dump())


@router.post("/{approval_id}/reject")
async def reject(who: Who, approval_id: str, refusal: Refusal | None = None) -> views.Approval:
    return await who.write(approvals.reject, approval_id, refusal.reason if refusal else None)
