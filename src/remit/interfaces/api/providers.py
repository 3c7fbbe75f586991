"""Routes for the health of providers."""

from fastapi import APIRouter

from remit.interfaces.http.caller import Who
from remit.services.core.views import Page
from remit.services.operations import providers
from remit.services.operations.providers import ProviderRoute

router = APIRouter(prefix="/providers", tags=["providers"])


@router.get("")
async def list_providers(who: Who) -> Page[ProviderRoute]:
    """Each endpoint, key and model that is in trouble now."""
    return await who.read(providers.page)


@router.post("/{provider_name:path}/reset")
async def reset_provider(who: Who, provider_name: str) -> Page[ProviderRoute]:
    """For admins. The name is a provider's, a model's or a route's id."""
    return await who.write(providers.reset, provider_name)
