import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from remit import Agent, Remit
from tests.support.waiting import wait_for

EMBEDDED = {"REMIT_MODEL": ""}
REPOSITORIES = {
    "acme/quants": ["README.md", "m-F16.gguf", "m-Q4_K_M.gguf", "m-Q8_0.gguf", "mmproj-Q4_K_M.gguf"],
    "acme/split": ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"],
    "acme/odd": ["m-IQ2.gguf", "m-IQ3.gguf"],
    "acme/tensors": ["model.safetensors"],
}
COMMIT = "a" * 40


class Hub(BaseHTTPRequestHandler):
    """As much of Hugging Face as a download needs. Each file holds only its own name, so none is a model."""

    def do_GET(self):
        parts = self.path.partition("?")[0].removeprefix("/api/models").strip("/").split("/")
        files, (verb, _, *name) = REPOSITORIES.get("/".join(parts[:2])), [*parts[2:], "", ""][: max(2, len(parts) - 2)]
        if files is None:
            body = b""
        elif verb == "resolve":
            body = "/".join(name).encode()
            self.server.downloads += [body.decode()] if self.command == "GET" else []
        elif verb == "tree":
            body = json.dumps([{"type": "file", "path": f, "size": len(f), "oid": COMMIT} for f in files]).encode()
        else:
            body = json.dumps({"id": "/".join(parts[:2]), "sha": COMMIT}).encode()
        self.send_response(404 if files is None else 200)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.downloads = []
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("acme/quants", ["m-Q4_K_M.gguf"]),
        ("acme/quants:q8_0", ["m-Q8_0.gguf"]),
        ("acme/split", REPOSITORIES["acme/split"]),
    ],
)
def test_only_the_files_needed_are_downloaded_and_a_broken_model_is_explained(cli, hub, name, files):
    failed = cli("run", "Hello", "--model", f"local:{name}", code=1)

    assert hub.downloads == files
    assert failed.stderr.startswith(f"Downloading {name.partition(':')[0]} (0.00 GB), once")
    assert f"{files[0]} is a whole GGUF chat model" in failed.stderr


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("acme/odd", "Choose one"),
        ("acme/tensors", "Name a GGUF repository"),
        ("acme/none", "Check the name"),
        ("./missing.gguf", "neither a file nor"),
    ],
)
def test_a_model_that_cannot_be_used_is_refused_before_a_download(cli, hub, name, remedy):
    assert remedy in cli("run", "Hello", "--model", f"local:{name}", code=1).stderr
    assert hub.downloads == []


@pytest.mark.real
@pytest.mark.timeout(900)
def test_the_embedded_model_answers_from_a_file_and_the_trace_says_how(cli, folder):
    (folder / "trip.txt").write_text("Trip to Lisbon\nFlight: TP 1357\nHotel: Casa Azul, room 214\n")

    run = cli.json("run", "What is the room number in trip.txt?", env=EMBEDDED, timeout=800)

    assert "214" in run["final_answer"]
    assert run["cost_micros"] == 0 and run["input_tokens"] > 0
    shown = cli("runs", "show", run["id"]).stdout
    assert 'read_file {"path": "trip.txt"}' in shown and "Casa Azul" in shown


@pytest.mark.real
@pytest.mark.timeout(900)
async def test_llama_cpp_s_stream_gives_the_text_and_usage_of_its_plain_reply(configure):
    model = "local:HuggingFaceTB/SmolLM2-135M-Instruct"
    configure(f'[models."{model}"]\nnative_tools = true\noptions = {{ temperature = 0, cache_prompt = false }}')
    agent, prompt = Agent("guide", model=model, tools=[]), "What is the capital of France?"
    async with Remit() as remit:
        events = [event async for event in remit.stream(agent, prompt)]
    configure("stream = false")
    async with Remit() as remit:
        plain = await remit.run(agent, prompt)

    pieces, streamed = [event.text for event in events if event.type == "text"], events[-1].run
    assert len(pieces) > 2 and "".join(pieces) == streamed.final_answer == plain.final_answer
    assert {step.metering for step in streamed.steps} - {None} == {"measured"}
    assert (streamed.input_tokens, streamed.output_tokens) == (plain.input_tokens, plain.output_tokens)


@pytest.mark.real
@pytest.mark.timeout(900)
def test_the_models_process_does_not_outlive_a_killed_command(cli):
    command = cli.start("run", "Hello", env=EMBEDDED)

    def serving():
        for thread in Path(f"/proc/{command.pid}/task").iterdir():
            for child in read(thread / "children").split():
                if ".gguf" in read(f"/proc/{child}/maps"):
                    return child
        return None

    model = wait_for(serving, timeout=800)
    command.kill()

    wait_for(lambda: not read(f"/proc/{model}/maps"))


def read(path):
    try:
        return Path(path).read_text()
    except OSError:
        return ""
