import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import BrokenExecutor
from functools import partial

import pytest

from uqbench.pipeline.processes import Processes


def test_a_death_costs_only_what_was_under_way_and_all_workers_end():
    def act(what, worker):
        if what == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        return 1 / what, worker

    processes, is_over = Processes(1), threading.Event()
    threading.Thread(target=is_over.wait).start()  # so that they are not forked
    try:
        endings = dict(processes.results([partial(act, what) for what in (1, "die", 0, 2, 4)], 1))
    finally:
        is_over.set()
        processes.close()
    assert [endings[place] for place in (0, 3, 4)] == [(1, 0), (0.5, 0), (0.25, 0)]
    assert isinstance(endings[1], BrokenExecutor)
    assert isinstance(endings[2], ZeroDivisionError)
    assert not multiprocessing.active_children()


FORKING = """
import torch
from uqbench.pipeline.processes import Processes

def train(worker=None):
    torch.set_num_threads(2)
    weights = torch.ones(500, 500, requires_grad=True)
    (weights @ weights).exp().log1p().sum().backward()
    return hasattr(torch, "was_loaded_here")

train()
torch.was_loaded_here = True
processes = Processes(2)
print(*(shares for _, shares in processes.results([train, train], 2)))
processes.close(kills=False)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_forks_share_what_is_loaded_and_work_after_their_parent_has_trained():
    environment = os.environ | {"OMP_NUM_THREADS": "2", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, "-c", FORKING], env=environment, capture_output=True, timeout=120
    )
    assert done.stdout.split() == [b"True", b"True"], done.stderr
