import ray_eval
from ray_eval import Message, Reply


class Doubles(ray_eval.BenchmarkPlugin):
    name = "doubles"
    definition = {"prompt": "Double {{ n }}", "gold": "twice", "scorer": {"name": "near", "by": 1}}
    count: int = 4

    def rows(self):
        return [{"n": n, "twice": 2 * n} for n in range(self.count)]


class Again(ray_eval.MethodPlugin):
    name = "again"
    times: int = 1

    async def __call__(self, problem, model):
        reply = await model(self.chat(problem, "Reply with the line"))
        for _ in range(self.times):
            reply = await model([Message("user", f"Repeat: {reply.text}")])
        return [reply]


class Near(ray_eval.ScorerPlugin):
    name = "near"
    metrics = {"near": bool, "closeness": float}
    by: int = 0

    def score(self, prediction, gold):
        miss = abs(int(prediction) - int(gold))
        return {"near": miss <= self.by, "closeness": 1 / (1 + miss)}


class Echo(ray_eval.EnginePlugin):
    name = "echo"

    def __init__(self, model, plus=0):
        self.plus = plus

    async def generate(self, prompt, sampling):
        number = int(prompt[-1].content.split()[-1]) + self.plus
        return Reply(f"<think>Hm.</think>Final Answer: {number}", "stop")
