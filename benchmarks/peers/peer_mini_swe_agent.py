"""mini-swe-agent in its stock text-based configuration. It reads an order from benchmarks/bugs.py."""

import json
import shlex
import sys
from pathlib import Path

import yaml
from minisweagent import package_dir
from minisweagent.agents.default import DefaultAgent
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models.litellm_textbased_model import LitellmTextbasedModel

order = json.load(sys.stdin)


class Jailed(LocalEnvironment):
    def execute(self, action, *args, **kwargs):
        command = "exec " + shlex.join([*order["jail"], "bash", "-c", action["command"]])
        output = super().execute({"command": command}, *args, **kwargs)
        return output | {"exception_info": output["exception_info"].replace(command, action["command"])}


class Counted(LitellmTextbasedModel):
    def _query(self, messages, **kwargs):
        response = super()._query(messages, api_key=order["key"], **kwargs)
        with Path(order["usage"]).open("a") as file:  # at once, since this process is killed when time is up
            print(response.usage.model_dump_json(), file=file)
        return response


config = yaml.safe_load((package_dir / "config/mini_textbased.yaml").read_text())
config["model"]["model_kwargs"] |= {"api_base": order["url"], "temperature": 0}
model = Counted(model_name=f"openai/{order['model']}", cost_tracking="ignore_errors", **config["model"])
agent = DefaultAgent(model, Jailed(**config["environment"]), output_path=order["trajectory"], **config["agent"])
agent.run(order["task"])
