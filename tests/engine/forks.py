"""Run a check that changes its process for good, without the seconds that a new one takes."""

import multiprocessing


def run_in_a_fork(check):
    fork = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    fork.start()
    fork.join(timeout=120)
    assert fork.exitcode == 0, "The check has failed, and its traceback is in the captured stderr."
