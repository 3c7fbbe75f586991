"""`remit doctor`."""

import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa
import typer

from remit.domain.errors import RemitError
from remit.insight import audit
from remit.insight.audit import Check
from remit.interfaces.cli.common import DONE, FAILED, Json, show
from remit.interfaces.cli.render.terminal import out, text
from remit.providers import catalog
from remit.services.core import vault, views
from remit.services.core.actors import Actor
from remit.services.operations import providers, snapshot_upkeep
from remit.settings import Settings
from remit.store import schema
from remit.store.database import Database
from remit.store.transaction import Tx
from remit.workspaces import host
from remit.workspaces.jails import remedies

_LOW_DISK_BYTES = 100 * 2**20


class Report(views.View):
    ok: bool
    checks: list[Check]


def doctor(as_json: Json = False) -> None:
    """Check the settings, model, sandbox and database, and audit the books. It calls no model and repairs nothing."""
    checks = list(_checks())
    report = Report(ok=not any(check.problems for check in checks), checks=checks)
    show(report, as_json, _render)
    raise typer.Exit(DONE if report.ok else FAILED)


def _checks() -> Iterator[Check]:
    try:
        settings = Settings.load()
    except RemitError as error:
        yield Check(name="settings", problems=[error.message])
        return
    yield Check(name="settings", summary=f"The home is {settings.home}.")
    yield _model(settings)
    yield _sandbox(settings)
    try:
        with Database(settings) as db:
            yield db.read(_postgres if db.postgres else _sqlite)
            yield db.read(_secrets)
            yield db.read(_providers)
            yield from db.read(audit.audit)
            whole = "Every snapshot that a row names is stored, and no apply is half done."
            yield audit.check("snapshots", whole, snapshot_upkeep.problems(db))
    except RemitError as error:
        yield Check(name="database", problems=[error.message])


def _model(settings: Settings) -> Check:
    try:
        model = catalog.resolve(catalog.choose(None, settings), settings)
        model.require_key()
    except RemitError as error:
        # Without a default, each run can still name its own.
        return Check.model_validate({"name": "model", "problems" if settings.model else "warnings": [error.message]})
    warnings = [] if model.price() else [catalog.unpriced_message(model.spec)]
    return Check(name="model", summary=f"The default is {model.spec}.", warnings=warnings)


def _sandbox(settings: Settings) -> Check:
    if kind := host.jail(settings):
        summary = f"Commands run in {kind.name}, which let no test command read, write or connect outside."
        in_place = " Goals with commands work in place, since it can't mount a private copy."
        return Check(name="sandbox", summary=summary + (in_place if host.copy_problem(settings) else ""))
    if kinds := host.candidates(settings):
        why = str(host.failure(kinds[0]))
        remedy = remedies.remedy(kinds[0], why)
    else:
        why, remedy = str(host.sandbox_problem(settings)), "Remove `sandbox` from config.toml, and unset REMIT_SANDBOX."
    if settings.host_is_sandbox:
        return Check(name="sandbox", summary=f"Commands run unsandboxed and unasked, as host_is_sandbox allows: {why}.")
    warning = f"Commands run unsandboxed, so each that could run an agent's code asks a person first: {why}."
    return Check(name="sandbox", warnings=[f"{warning}\n{remedy}"])


def _database(tx: Tx, kind: str) -> Check:
    release = ".".join(map(str, tx.connection.dialect.server_version_info or ()))
    return Check(name="database", summary=f"{kind} {release}, schema {schema.HEAD}, at {tx.connection.engine.url}.")


def _sqlite(tx: Tx) -> Check:
    check = _database(tx, "SQLite")
    if (damage := tx.scalar(sa.text("PRAGMA quick_check(1)"))) != "ok":
        check.problems.append(f"The file is damaged ({damage}). Restore a backup.")
    elif orphan := tx.first(sa.text("PRAGMA foreign_key_check")):
        check.problems.append(f"A row of {orphan[0]} refers to a deleted row of {orphan[2]}. Restore a backup.")
    if (free := shutil.disk_usage(Path(str(tx.connection.engine.url.database)).parent).free) < _LOW_DISK_BYTES:
        check.warnings.append(f"Its disk has only {free // 2**20} MB free. Make room, or work will pause.")
    return check


def _postgres(tx: Tx) -> Check:
    check = _database(tx, "PostgreSQL")
    for name in ("fsync", "synchronous_commit"):
        if tx.scalar(sa.select(sa.func.current_setting(name))) == "off":
            check.warnings.append(f"{name} is off, so a crash of the server can lose committed steps. Turn it on.")
    return check


def _secrets(tx: Tx) -> Check:
    check, path = Check(name="secrets", summary="Any that are stored can be opened."), vault.key_path(tx)
    try:
        vault.check(tx)
    except RemitError as error:
        check.problems.append(error.message)
    if path.exists() and path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        check.problems.append(f"Other users can read the key. Run: chmod 600 {path}")
    return check


def _providers(tx: Tx) -> Check:
    routes = providers.page(tx, Actor("", is_admin=True)).items
    warnings = [f"{route.summary} Its last error: {route.error}" for route in routes]
    return Check(name="providers", summary="None is known to be in trouble.", warnings=warnings)


def _render(report: Report) -> None:
    for check in report.checks:
        lines = [("FAIL", "red", problem) for problem in check.problems]
        lines += [("FAIL", "red", f"And {check.unlisted:,} more.")] if check.unlisted else []
        lines += [("warn", "yellow", warning) for warning in check.warnings]
        for mark, style, line in lines or [("ok", "green", check.summary)]:
            out.print(text(f"{mark:<5}", style), text(f"{check.name:<9}"), text(line), soft_wrap=True)
