"""A model or a judge behind a real HTTP server, whose skill a test can change."""

import json
import re
from contextlib import contextmanager
from dataclasses import dataclass

from tests.support.servers import completion, http_server, is_preflight


@dataclass
class Served:
    """It answers the sums whose number is below `right`, and as a judge gives `verdict(text)`."""

    right: int = 0
    verdict: object = None
    snapshot: str = "m"
    url: str = ""
    asked: int = 0

    def entry(self, name=None, **keys):
        return {"model": "m", "engine": "openai", "base_url": self.url, "name": name, **keys}

    def respond(self, request):
        if request.command == "GET":
            return 200, {"data": [{"id": "m"}]}
        said = "OK"
        if not is_preflight(request):
            self.asked += 1
            said = self.say(json.loads(request.body)["messages"][-1]["content"])
        status, body = said if isinstance(said, tuple) else completion(said)
        return status, body | {"model": self.snapshot}

    def say(self, question):
        if self.verdict:
            return self.verdict(question)
        number = int(re.findall(r"What is (\d+) plus", question)[-1])
        return f"Final Answer: {number + 1 if number < self.right else -1}"


@contextmanager
def serving(served):
    with http_server(served.respond) as served.url:
        yield served
