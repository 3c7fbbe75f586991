"""Routes for users."""

from fastapi import APIRouter

from remit.domain.specs import Label, Monthly, Spec
from remit.interfaces.http.caller import Cursor, Limit, Who
from remit.services.core.paging import DEFAULT_LIMIT
from remit.services.core.views import Page
from remit.services.operations import logins, users

router = APIRouter(prefix="/users", tags=["users"])


class NewUser(Spec):
    email: Label
    is_admin: bool = False
    display_name: Label | None = None


class UserChanges(Monthly):
    """What is left out stays as it is."""

    email: Label | None = None
    is_admin: bool | None = None
    display_name: Label | None = None


@router.post("", status_code=201)
async def add_user(who: Who, user: NewUser) -> users.User:
    return await who.write(users.add, user.email, user.is_admin, user.display_name)


@router.get("")
async def list_users(who: Who, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT) -> Page[users.User]:
    return await who.read(users.page, cursor, limit)


@router.get("/me")
async def get_own_user(who: Who) -> users.User:
    return await who.read(users.me)


@router.get("/{email}")
async def get_user(who: Who, email: str) -> users.User:
    return await who.read(users.get, email)


@router.patch("/{email}")
async def edit_user(who: Who, email: str, changes: UserChanges) -> users.User:
    return await who.write(
        users.edit,
        email,
        new_email=changes.email,
        display_name=changes.display_name,
        admin=changes.is_admin,
        monthly=changes.monthly(),
    )


@router.post("/{email}/disable")
async def disable_user(who: Who, email: str) -> users.User:
    return await who.write(users.disable, email)


@router.post("/{email}/enable")
async def enable_user(who: Who, email: str) -> users.User:
    return await who.write(users.edit, email, disabled=False)


@router.delete("/{email}")
async def delete_user(who: Who, email: str) -> users.User:
    """With all of their goals, runs, agents, secrets and keys."""
    return await who.write(users.delete, email)


@router.post("/{email}/login-link", status_code=201)
async def create_login_link(who: Who, email: str) -> logins.LoginLink:
    return await who.write(logins.link, email)
