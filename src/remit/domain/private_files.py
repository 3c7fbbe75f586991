"""Names of the files that agents never see, and that no snapshot holds."""


def is_env_file(name: str) -> bool:
    """Whether a file of this name is where projects keep their secrets. Templates for one hold none."""
    name = name.lower()  # some file systems ignore case
    if ".env" not in name or name.endswith((".example", ".sample", ".template", ".dist")):
        return False
    return name == ".envrc" or name.startswith(".env.") or name.endswith(".env")


def is_private(name: str) -> bool:
    return name.lower() == ".git" or is_env_file(name)
