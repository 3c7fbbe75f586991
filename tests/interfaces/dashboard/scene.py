"""An installation with one of everything, made by real agents. `mark` is added to every text that it can be."""

import asyncio
from pathlib import Path

from remit.evals import trials
from remit.evals.recordings import ImportSpec
from remit.services.operations import forks
from tests.support.api import external, get, ok, post
from tests.support.provider import Refuse, Reply, call, say, turns
from tests.support.teams import FAILS, PASSES, SPAWNS, part, propose, verdict
from tests.support.waiting import wait_for

TOOLS = ["read_file", "write_file", "calculate", "shell", *SPAWNS]


class Scene:
    def __init__(self, server, provider, folder, mark="", pace=0):
        self.server, self.client, self.mark, self.pace = server, server.client(), mark, pace
        self.folder, self.scripts, self.pages = Path(folder), {}, {}
        provider.script = self._answer
        (self.folder / "orders.csv").write_text(f"region,total\nnorth,1240.50\nsouth,980.25\n{mark}\n")
        for build in (self._finished, self._planned, self._asking, self._stuck, self._spent, self._runs, self._rest):
            build()

    async def _answer(self, seen):
        await asyncio.sleep(self.pace * (1 + len(seen.prompt) % 3 + seen.turn % 2))
        who = part(seen)
        text = who if who == "review" else seen.task if seen.task and who != "coordinator" else seen.prompt
        return next((script for words, script in self.scripts.items() if words in text), turns(say("Done.")))(seen)

    def _script(self, words, *replies):
        self.scripts[words] = turns(*replies)

    def _agent(self, name, *tools, **more):
        return {
            "name": name,
            "system_prompt": f"You are the {name}. Be exact.{self.mark}",
            "tools": list(tools),
            **more,
        }

    def _task(self, key, title, agent, **more):
        return {"key": key, "title": title + self.mark, "agent": agent, **more}

    def _goal(self, name, title, **more):
        spec = {"title": title + self.mark, "workdir": str(self.folder), "budget": 2, "tools": TOOLS, **more}
        self.pages[name] = f"/goals/{ok(post(self.client, '/goals', **spec))['id']}"

    def _until(self, name, status):
        return wait_for(lambda: (found := get(self.client, self.pages[name]))["status"] == status and found, name)

    def _approval(self, kind):
        def asked():
            return next((each for each in get(self.client, "/approvals")["items"] if each["kind"] == kind), None)

        return f"/approvals/{wait_for(asked, f'an approval of a {kind}')['id']}"

    def _plan(self, reader, writer):
        mark, check = self.mark, {"kind": "command", "cmd": f"test -s REPORT.md # {self.mark}".rstrip("# ")}
        regions = [
            self._task(name, f"Add up the {name} region", reader, verifier=PASSES, billing_code=f"research{mark}")
            for name in ("north", "south")
        ]
        return propose(
            self._task("totals", "Total the orders by region", None, tasks=regions),
            self._task("write", "Write REPORT.md", writer, after=["totals"], verifier=check, budget=0.5),
            self._task(
                "trim",
                "Cut it to one page",
                writer,
                after=["write"],
                description=f"Keep the table.{mark}",
                acceptance_criteria=f"Every figure is in orders.csv.{mark}",
                verifier={"kind": "peer", "agent": reader},
            ),
            agents=[
                self._agent(reader, "read_file", "calculate"),
                self._agent(writer, "read_file", "write_file", autonomy_tier="assisted"),
            ],
        )

    def _finished(self):
        mark = self.mark
        self._adding = (
            Reply(f"First I need the orders.{mark}", [("read_file", {"path": "orders.csv"})]),
            Reply(
                calls=[("read_file", {"path": f"refunds.csv{mark}"}), ("calculate", {"expression": "1240.5+980.25"})]
            ),
            say(f"The total is **2,220.75**. There is no file of refunds.{mark}"),
        )
        table = "| Region | Total |\n|---|--:|\n| North | 1,240.50 |\n| South | 980.25 |"
        self._script("Add up", *self._adding)
        self._script("Write REPORT.md", call("write_file", path="REPORT.md", content=table + mark), say("Written."))
        self._script("review", verdict(True, f"Both figures match orders.csv.{mark}"))
        self._script("quarter's", self._plan("analyst", "writer"), say(f"REPORT.md is ready.\n\n{table}\n\n{mark}"))
        self._goal("goal", "Report on the quarter's orders", description=f"Report on the quarter's orders.{mark}")
        self.pages["decided"] = self._approval("plan")
        ok(post(self.client, f"{self.pages['decided']}/approve"))
        task = next(each for each in self._until("goal", "completed")["tasks"] if each["key"] == "north")
        self.pages["task"] = f"/tasks/{task['id']}"
        self.pages["run"] = f"/runs/{get(self.client, self.pages['task'])['runs'][0]['id']}"
        self.pages["step"] = f"{self.pages['run']}/steps/4"

    def _planned(self):
        self._script("next year", self._plan("forecaster", "editor"))
        self._goal("planned", "Forecast next year from the orders")
        self.pages["approval"] = self._approval("plan")

    def _asking(self):
        mark = self.mark
        self._script("Clear the cache", call("shell", command=f"rm -r build/cache{mark}"), say("Cleared."))
        self._script("Publish", call("request_resource", name="DEPLOY_TOKEN", reason=f"The upload needs it.{mark}"))
        self._script("Translate", call("propose_agent", name="translator", reason=f"It needs French.{mark}"))
        self._goal(
            "asking",
            "Ship the documentation site",
            agents=[self._agent("builder", "shell", *SPAWNS), external("outsider")],
            tasks=[
                self._task("links", "Check the links", "builder"),
                self._task("clear", "Clear the cache", "builder"),
                self._task("french", "Translate the guide", "builder"),
                self._task("publish", "Publish the site", "builder"),
                self._task("announce", "Announce it", "outsider", after=["publish"]),
            ],
        )
        self.pages |= {kind: self._approval(kind) for kind in ("tool", "resource", "agent")}
        ok(post(self.client, f"{self.pages['asking']}/say", text=f"Keep the old addresses working.{mark}"))

    def _stuck(self):
        self._script("Reach", call("fail_task", reason=f"the old database doesn't answer{self.mark}"))
        tasks = [self._task(f"table-{n}", f"Copy table {n}", "mover", verifier=FAILS, max_attempts=1) for n in range(4)]
        first = self._task("reach", "Reach the old database", "mover")
        self._goal("stuck", "Move the customer tables", agents=[self._agent("mover")], tasks=[first, *tasks])
        self.pages["failed_task"] = f"/tasks/{self._until('stuck', 'stuck')['tasks'][0]['id']}"
        self.pages["quarantined"] = "/agents/mover"

    def _spent(self):
        tasks = [self._task("sort", "Sort the tickets", "sorter")]
        self._goal("spent", "Triage the support queue", agents=[self._agent("sorter")], tasks=tasks, budget=0.001)
        self._until("spent", "paused")

    def _runs(self):
        self._script("Summarise", self._adding[0], Refuse(400, f"The model was withdrawn.{self.mark}"))
        run = ok(post(self.client, "/runs", prompt=f"Summarise orders.csv{self.mark}", workdir=str(self.folder)))
        self.pages["failed_run"] = f"/runs/{run['id']}"
        self._until("failed_run", "failed")
        self._script("Summarise", *self._adding)
        spec = forks.ForkSpec(at=3, message=f"Try again.{self.mark}")
        self.pages["fork"] = f"/runs/{self.server.db.write(forks.create, self.server.owner, run['id'], spec).id}"
        self._until("fork", "succeeded")
        self.pages["compare"] = f"{self.pages['fork']}/compare"

    def _rest(self):
        mark, server = self.mark, self.server
        for name, failing in (("Refunds, old prompt", (1, 2, 3)), ("Refunds, new prompt", (4,))):
            said = [{"role": "user", "content": f"Refund it.{mark}"}, {"role": "assistant", "content": f"Done.{mark}"}]
            cases = [{"case": f"Order {n}{mark}", "messages": said, "passed": n not in failing} for n in range(6)]
            server.db.write(trials.import_recordings, server.owner, ImportSpec(name=name + mark, recordings=cases))
        ok(post(self.client, "/users", email="guest@example.com", display_name=f"Guest{mark}"))
        ok(post(self.client, "/secrets", name="SEARCH_KEY", value="never shown to anyone"))
        lists = ("inbox", "goals", "runs", "agents", "insights", "evals", "settings")
        self.pages |= {"home": "/", **{name: f"/{name}" for name in lists}, "approved": "/inbox?status=approved"}
        self.pages |= {"analyst": "/agents/analyst", "by_code": "/insights?by=billing_code", "eval": "/evals/1"}
        self.pages |= {"by_tool": "/insights?by=tool", "comparison": "/evals/compare?before=1&after=2"}
