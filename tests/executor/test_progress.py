from types import SimpleNamespace

import numpy as np
import pytest

from ray_eval.executor.base import progress_of
from ray_eval.executor.router import Tally
from ray_eval.plan.backlog import Backlog
from ray_eval.plan.order import Order


@pytest.mark.parametrize(("state", "done"), [("1 replica", 9), ("failed", 9), ("done", 10)])
def test_a_model_that_is_done_shows_all_its_samples_though_its_last_tally_is_late(state, done):
    items = [None] * 8
    backlog = Backlog(SimpleNamespace(name="a"), {}, 10, items, {}, frozenset(), ())
    order = Order(items, [], np.arange(1.0, 9))
    progress = progress_of(backlog, order, Tally(generated=6, failed=1), state, 1, None)
    assert (progress.done, progress.failed) == (done, 1)
