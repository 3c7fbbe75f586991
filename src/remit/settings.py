"""Settings, from the environment and from `config.toml` in Remit's home."""

import re
import tomllib
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError, WrapValidator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from remit import inputs
from remit.domain.errors import Invalid
from remit.domain.parsing import describe, refuse, slip_in, suggest
from remit.domain.specs import Spec

DialectName = Literal["openai-chat", "openai-responses", "anthropic"]
Rate = Annotated[Decimal, Field(ge=0), BeforeValidator(lambda rate: str(rate).strip().removeprefix("$"))]
Count = Annotated[int, Field(ge=1)]
EXTENDABLE_PROVIDERS = ("openai", "openai-chat", "anthropic", "google", "openrouter", "ollama")
_MAX_CONFIG_BYTES = 1_000_000


class ProviderConfig(Spec):
    base_url: str | None = None  # without one, the table adds to the built-in provider of that name
    dialect: DialectName = "openai-chat"
    api_key_env: str | None = None
    local: bool = False  # its models cost nothing
    headers: dict[str, str] = Field(default={}, repr=False)


def _with_addresses(providers: dict[str, ProviderConfig]) -> dict[str, ProviderConfig]:
    for name, config in providers.items():
        if config.base_url is None and name not in EXTENDABLE_PROVIDERS:
            raise ValueError(f"[providers.{name}] needs a base_url.{suggest(name, EXTENDABLE_PROVIDERS)}")
        if config.base_url is None and (others := config.model_fields_set - {"headers"}):
            raise ValueError(f"[providers.{name}] needs a base_url to set {min(others)}. Only headers need none.")
    return providers


class PriceConfig(Spec):
    """Dollars per million tokens."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None
    cache_write_1h: Rate | None = None


class ModelConfig(Spec):
    context_window: Count | None = None
    max_output_tokens: Count | None = None
    native_tools: bool | None = None
    stream: bool = True
    images: bool | None = None
    pdfs: bool | None = None
    image_tokens: Count | None = None  # the most that one image or page can be
    options: dict[str, Any] = {}  # added to each request body, such as temperature or reasoning


class McpServerConfig(Spec):
    command: list[str] = []
    cwd: str | None = None  # where the command starts; a relative one is in the working folder
    tools: list[str] | None = None  # those that are offered, by the server's own names; all by default
    env: dict[str, str] = {}
    url: str | None = None
    bearer_token_env: str | None = None
    timeout_sec: Annotated[float, Field(gt=0)] = 60
    read_only: bool = False  # it changes no files, so goals that use it can work in private copies


def _sandbox_choice(value: object, validate: Callable[[object], object]) -> object:
    try:
        return validate(value)
    except ValidationError:
        raise ValueError('Use true, false, "bubblewrap" or "srt"') from None


class Settings(BaseSettings):
    """Each key `name` of config.toml can also be set as `REMIT_NAME`, which wins."""

    model_config = SettingsConfigDict(env_prefix="REMIT_", env_ignore_empty=True, extra="forbid", allow_inf_nan=False)

    home: Path = Field(default_factory=lambda: platformdirs.user_data_path("remit"))
    database_url: str | None = None
    model: str | None = None
    secrets_key: SecretStr | None = None
    workspaces: Path | None = None
    public_url: str | None = None
    lease_seconds: Annotated[float, Field(ge=0.5)] = 15

    concurrency: Count = 256
    max_runs_per_goal: Count = 128
    max_agents_per_goal: Count = 50
    max_tasks_per_goal: Count = 20_000
    max_proposed_tasks_per_goal: Count = 200
    model_timeout_seconds: Annotated[float, Field(gt=0)] = 600
    retry_base_seconds: Annotated[float, Field(ge=0)] = 1
    outage_patience_seconds: Annotated[float, Field(ge=0)] = 600
    free_options: list[str] = []
    reputation_half_life_days: Annotated[float, Field(gt=0)] = 30

    sandbox: Annotated[bool | Literal["bubblewrap", "srt"], WrapValidator(_sandbox_choice)] = True
    host_is_sandbox: bool = False
    sandbox_paths: list[Path] = []
    sandbox_memory_mb: Count = 4096
    sandbox_processes: Count = 1024
    sandbox_tmp_mb: Count = 1024
    sandbox_concurrency: Count = 8
    shell_timeout_seconds: Annotated[float, Field(gt=0)] = 120
    harness_idle_seconds: Annotated[float, Field(gt=0)] = 600
    harness_total_seconds: Annotated[float, Field(gt=0)] = 7200
    preset_concurrency: Count = 8
    fetch_allow: list[str] = []

    snapshot_max_files: Count = 300_000
    snapshot_max_mb: Count = 5_000
    snapshot_file_mb: Annotated[float, Field(gt=0)] = 100

    webhook_url: str | None = None
    webhook_secret: SecretStr | None = None
    otlp_endpoint: str | None = None
    otlp_content: bool = False

    providers: Annotated[dict[str, ProviderConfig], AfterValidator(_with_addresses)] = {}
    prices: dict[str, PriceConfig] = {}
    models: dict[str, ModelConfig] = {}
    mcp_servers: dict[str, McpServerConfig] = {}

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings  # the file's values arrive as init arguments

    @classmethod
    def load(cls, **overrides: Any) -> "Settings":
        source = "The REMIT_ environment"
        try:
            home = Path(overrides.pop("home", None) or cls().home).expanduser().absolute()
            source = str(home / "config.toml")
            settings = cls(**_read_config(Path(source)))
        except ValidationError as error:
            raise refuse(describe(error, cls), source) from None
        except (OSError, ValueError) as error:
            raise Invalid(f"{source} can't be read: {error}. Correct it; the file is TOML in UTF-8.") from None
        given = {name: value for name, value in overrides.items() if value is not None}
        return settings.model_copy(update={"home": home, **given})

    @property
    def url(self) -> str:
        return self.database_url or f"sqlite:///{self.home / 'remit.db'}"

    @property
    def workspaces_dir(self) -> Path:
        """Beside the home and not inside it, since agents never reach the home."""
        return (self.workspaces or self.home.with_name(f"{self.home.name}-workspaces")).expanduser().absolute()


def _read_config(path: Path) -> dict[str, Any]:
    text = inputs.read_text(path, _MAX_CONFIG_BYTES, "Check that it is the right file.") if path.exists() else ""
    text += "\n"  # so the last line has a number
    try:
        config = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"line (\d+)", str(error))
        remedy = line and slip_in(text.split("\n")[int(line[1]) - 1])
        raise Invalid(f"{path} is not valid TOML: {error}. {remedy or 'Text, such as $2.50, needs quotes.'}") from None
    if "home" in config:
        raise Invalid(f"{path} can't move the home that it lives in. Remove `home`, and set REMIT_HOME.")
    return config


DEFAULT_PORT = 8400
_ADDRESS_FILE = "address"


def note_address(settings: Settings, url: str) -> None:
    """Record where the server listens, so that links made by other commands have the right port."""
    if not settings.public_url:
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        (settings.home / _ADDRESS_FILE).write_text(url, encoding="utf-8")


def base_url(settings: Settings) -> str:
    if settings.public_url:
        return settings.public_url.rstrip("/")
    noted = settings.home / _ADDRESS_FILE
    return inputs.read_text(noted, 2**16, "Delete it.") if noted.exists() else f"http://127.0.0.1:{DEFAULT_PORT}"
