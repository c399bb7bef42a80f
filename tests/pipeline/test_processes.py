import os
import signal
import subprocess
import sys
import threading
from functools import partial

import pytest

from uqbench.pipeline.processes import Processes, WorkerError


def test_a_death_or_an_error_costs_one_call_and_all_workers_end():
    def act(what, worker):
        if what == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        return 1 / what, worker

    processes, is_over = Processes(on_leaving=int), threading.Event()
    threading.Thread(target=is_over.wait).start()  # so that they are not forked
    try:
        endings = dict(processes.endings([partial(act, own) for own in (1, "die", 0, 2, 4)], 2))
    finally:
        is_over.set()
        processes.close(kills=False)
    assert [endings[place][0] for place in (0, 3, 4)] == [1, 0.5, 0.25]
    assert {endings[place][1] for place in (0, 3, 4)} <= {0, 1}
    assert isinstance(endings[1], WorkerError)
    assert "-9" in str(endings[1])
    assert "division by zero" in str(endings[2])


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
processes = Processes(on_leaving=int)
print(*(shares for _, shares in processes.endings([train, train], 2)))
processes.close(kills=False)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_forks_share_what_is_loaded_and_work_after_their_parent_has_trained():
    environment = os.environ | {"OMP_NUM_THREADS": "2", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, "-c", FORKING], env=environment, capture_output=True, timeout=120
    )
    assert done.stdout.split() == [b"True", b"True"], done.stderr
