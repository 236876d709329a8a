"""The built-in methods, by name."""

from ray_eval.core.method import Method
from ray_eval.methods.chain_of_note import ChainOfNote
from ray_eval.methods.comat import Comat
from ray_eval.methods.cot import ChainOfThought
from ray_eval.methods.cove import ChainOfVerification
from ray_eval.methods.direct import Direct
from ray_eval.methods.faithful_cot import FaithfulCot
from ray_eval.methods.loglikelihood import Loglikelihood
from ray_eval.methods.ralm import Ralm
from ray_eval.methods.self_consistency import SelfConsistency
from ray_eval.methods.verbatim import Verbatim

METHODS: dict[str, type[Method]] = {
    method.name: method
    for method in (
        *(Direct, ChainOfThought, Comat, FaithfulCot),
        *(Ralm, ChainOfVerification, ChainOfNote, SelfConsistency),
        *(Loglikelihood, Verbatim),
    )
}
