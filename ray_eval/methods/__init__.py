"""The built-in methods, by name."""

from ray_eval.core.method import Method
from ray_eval.methods.cot import ChainOfThought
from ray_eval.methods.direct import Direct

METHODS: dict[str, type[Method]] = {method.name: method for method in (Direct, ChainOfThought)}
