"""Routes for users and their keys."""

from fastapi import APIRouter

from remit.domain.specs import Duration, Label, Name, Spec
from remit.interfaces.http.caller import Cursor, Limit, Who
from remit.interfaces.http.team import Monthly
from remit.services import keys, logins, users
from remit.services.paging import DEFAULT_LIMIT
from remit.services.views import Page

user_routes = APIRouter(prefix="/users", tags=["users"])
key_routes = APIRouter(prefix="/keys", tags=["keys"])


class NewUser(Spec):
    email: Label
    is_admin: bool = False
    display_name: Label | None = None


class UserChanges(Monthly):
    """What is left out stays as it is."""

    email: Label | None = None
    is_admin: bool | None = None
    display_name: Label | None = None


class KeyRequest(Spec):
    user: Label | None = None
    agent: Name | None = None
    expires_in: Duration | None = None


@user_routes.post("", status_code=201)
async def add_user(who: Who, user: NewUser) -> users.User:
    return await who.write(users.add, user.email, user.is_admin, user.display_name)


@user_routes.get("")
async def list_users(who: Who, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT) -> Page[users.User]:
    return await who.read(users.page, cursor, limit)


@user_routes.get("/me")
async def get_own_user(who: Who) -> users.User:
    return await who.read(users.me)


@user_routes.get("/{email}")
async def get_user(who: Who, email: str) -> users.User:
    return await who.read(users.get, email)


@user_routes.patch("/{email}")
async def edit_user(who: Who, email: str, changes: UserChanges) -> users.User:
    return await who.write(
        users.edit,
        email,
        new_email=changes.email,
        display_name=changes.display_name,
        admin=changes.is_admin,
        monthly=changes.monthly(),
    )


@user_routes.post("/{email}/disable")
async def disable_user(who: Who, email: str) -> users.User:
    return await who.write(users.disable, email)


@user_routes.post("/{email}/enable")
async def enable_user(who: Who, email: str) -> users.User:
    return await who.write(users.edit, email, disabled=False)


@user_routes.delete("/{email}")
async def delete_user(who: Who, email: str) -> users.User:
    """With all of their goals, runs, agents, secrets and keys."""
    return await who.write(users.delete, email)


@user_routes.post("/{email}/login-link", status_code=201)
async def create_login_link(who: Who, email: str) -> logins.LoginLink:
    return await who.write(logins.link, email)


@key_routes.post("", status_code=201)
async def create_key(who: Who, asked: KeyRequest | None = None) -> keys.NewKey:
    asked = asked or KeyRequest()
    return await who.write(keys.create, asked.user, asked.agent, asked.expires_in)


@key_routes.get("")
async def list_keys(who: Who, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT) -> Page[keys.Key]:
    return await who.read(keys.page, cursor, limit)


@key_routes.post("/{key_id}/revoke")
async def revoke_key(who: Who, key_id: str) -> keys.Key:
    return await who.write(keys.revoke, key_id)
