"""Schemathesis, against the published description. `make test-real` runs it for longer, and on both databases."""

import subprocess

import pytest

from tests.support.api import ok, outside_goal, post

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.mark.parametrize(
    ("database_url", "phases", "examples"),
    [
        ("postgres", "fuzzing", 3),
        pytest.param("sqlite", "coverage,fuzzing", 15, marks=pytest.mark.real),
        pytest.param("postgres", "coverage,fuzzing", 15, marks=pytest.mark.real),
    ],
    indirect=["database_url"],
)
@pytest.mark.timeout(900)
def test_no_request_gets_a_server_error_or_an_answer_outside_the_schema(api, folder, phases, examples):
    # Not an admin, whose generated input could name this machine's paths.
    member = api.user("member@example.com")
    goal, held, _ = outside_goal(member, {"key": "held", "title": "Held"}, {"key": "free", "title": "Free"})
    maker = api.agent("maker", "member@example.com")
    run = ok(post(maker, f"/tasks/{held}/claim"))["run_id"]
    ok(post(maker, f"/tasks/{held}/resources", name="TOKEN", reason="Needed."))
    spare = ok(post(member, "/keys"))["id"]
    # Ids that exist, so that requests get past the 404, and so that the key in use is never the one revoked.
    ids = {"goal_id": goal, "task_id": held, "run_id": run, "approval_id": 1, "key_id": spare, "agent_name": "checker"}
    recording = {"case": "one", "messages": [{"role": "user", "content": "Hello."}], "passed": True}
    ids |= dict.fromkeys(("eval_id", "after_id"), ok(post(member, "/evals/import", recordings=[recording]))["id"])
    (folder / "schemathesis.toml").write_text("[parameters]\n" + "".join(f'{k} = "{v}"\n' for k, v in ids.items()))

    def fuzz(client, *selection):
        options = f"--checks {CHECKS} --phases {phases} -n {examples} --seed 1 --suppress-health-check all --no-shrink"
        command = ["schemathesis", "run", f"{api.url}/openapi.json", "-H", f"Authorization: Bearer {client.key}"]
        done = subprocess.run([*command, *options.split(), *selection], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    fuzz(
        maker, "--include-operation-id-regex", "(claim|submit|verify)_task|renew_claim|propose_agent|resource|_message$"
    )
    fuzz(member, "--exclude-tag", "events")  # a live goal's stream never ends
    fuzz(api.client(), "--include-tag", "users", "--include-tag", "keys")  # an admin's routes, which name no paths
