import pytest

from remit.domain.errors import Invalid
from remit.settings import Settings

CONFIG = 'model = "ollama:é"\nconcurrency = 3\n\n[prices."lab:small"]\n\tinput = 0.15\n\toutput = 0.6\n'


def test_a_variable_wins_over_the_file(home, monkeypatch):
    (home / "config.toml").write_text("concurrency = 3\nlease_seconds = 4\n")
    monkeypatch.setenv("REMIT_CONCURRENCY", "5")

    settings = Settings.load()

    assert (settings.concurrency, settings.lease_seconds) == (5, 4)


def test_a_file_saved_on_windows_reads_like_a_clean_one(home):
    (home / "config.toml").write_text(CONFIG, encoding="utf-8")
    clean = Settings.load()
    (home / "config.toml").write_text(CONFIG, encoding="utf-8-sig", newline="\r\n")

    assert Settings.load() == clean
    assert str(clean.prices["lab:small"].input) == "0.15"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("concurency = 3", "concurency: Unknown key. Did you mean concurrency?"),
        ("[providers.lab]\nbase_url = 'x'\ndialet = 'x'", "providers.lab.dialet: Unknown key. Did you mean dialect?"),
        ("model = openai:gpt", "line 1"),
        ("concurrency = 0", "concurrency: Input should be greater than or equal to 1"),
        ("home = '/elsewhere'", "REMIT_HOME"),
    ],
)
def test_a_fault_in_the_file_is_named_with_its_place(home, text, message):
    (home / "config.toml").write_text(text)

    with pytest.raises(Invalid) as refusal:
        Settings.load()

    assert str(home / "config.toml") in refusal.value.message
    assert message in refusal.value.message


def test_a_file_in_another_encoding_says_so(home):
    (home / "config.toml").write_text(CONFIG, encoding="utf-16")

    with pytest.raises(Invalid, match="UTF-8"):
        Settings.load()


def test_a_fault_in_a_variable_is_not_blamed_on_the_file(monkeypatch):
    monkeypatch.setenv("REMIT_LEASE_SECONDS", "soon")

    with pytest.raises(Invalid, match="The REMIT_ environment: lease_seconds"):
        Settings.load()
