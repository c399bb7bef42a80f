import csv
import os
import pickle
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.support import COMMAND, QUICK, runs, same_predictions
from uqbench.api.jobs import job_of
from uqbench.config.plan import make_plan
from uqbench.pipeline.execute import execute
from uqbench.pipeline.executor import Executor, submitit_executor
from uqbench.pipeline.resources import resources_for
from uqbench.pipeline.worker import Assignment, Reply

SMALL = (*QUICK, "backbone.width=16")
FRAGILE = """
import os, signal, time
from dataclasses import dataclass
from uqbench.methods.softmax import Softmax

@dataclass(frozen=True, kw_only=True)
class Fragile(Softmax):
    fault: str

    def fit(self, ctx):
        if self.fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fault == "slow":
            os.makedirs("outputs/cache/started", exist_ok=True)
            time.sleep(float(os.getenv("SLOW_SECONDS", 20)))
        elif self.fault != "none":
            raise RuntimeError(self.fault)
        return super().fit(ctx)
"""


@pytest.fixture
def fragile(tmp_path):
    (tmp_path / "mine/method").mkdir(parents=True)
    (tmp_path / "mine/fragile.py").write_text(FRAGILE)
    (tmp_path / "mine/method/fragile.yaml").write_text(
        "{_target_: fragile.Fragile, name: fragile, ood_score: entropy, fault: none}"
    )
    return ("--config-dir", "mine", "method=fragile", *SMALL)


def table(output_dir="outputs"):
    return list(csv.DictReader(Path(output_dir, "results.csv").read_text().splitlines()))


def start(*arguments):
    environment = os.environ | {"WANDB_MODE": "disabled"}
    return subprocess.Popen(
        [COMMAND, *arguments],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def test_an_option_goes_to_the_methods_that_have_it(cli):
    cli(
        "method=softmax,knn,ensemble",
        "-m",
        "method.k=3,5",
        "method.base=knn",
        "method.base.k=2",
        "method.members=2",
        *SMALL,
    )
    methods = [run.config()["method"] for run in runs()]
    assert sorted((m["name"], m.get("base", m).get("k", 0)) for m in methods) == [
        ("ensemble", 2),
        ("knn", 3),
        ("knn", 5),
        ("softmax", 0),
    ]


def test_a_preset_sweeps_and_the_command_line_narrows_it(cli):
    cli("experiment=quickstart", "method=softmax", "report=false", *SMALL)
    assert [row["seed"] for row in table()] == ["0", "1", "2"]
    assert runs()[1].record().command.startswith("uqbench --run ")
    assert "Skipped" in cli(*runs()[1].record().command.split()[1:]).out
    assert (
        "0 finished, 3 skipped"
        in cli("experiment=quickstart", "method=softmax", "report=false", *SMALL).out
    )


def test_failed_jobs_are_all_shown_and_the_others_go_on(cli, fragile):
    result = cli("-m", *fragile, "method.fault=first,none,second", "seed=0,1", status=1)
    assert "2 finished, 0 skipped, 4 failed" in result.out
    assert "RuntimeError: first" in result.out
    assert "RuntimeError: second" in result.out
    failed = [run for run in runs() if run.record().status == "failed"]
    assert ["in fit" in run.traceback_file.read_text() for run in failed] == [True] * 4
    assert len(table()) == 2


def test_a_refused_sweep_leaves_finished_results_in_place(cli):
    cli("method=softmax", *SMALL)
    cli("-m", "method=softmax", "shift=true", "device=cuda:99", *SMALL, status=1)
    assert [run.record().status for run in runs()] == ["finished"]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_sweep_stopped_in_mid_training_ends_like_an_unbroken_one(cli, stop):
    command = (
        "-m",
        "method=softmax,ddu",
        "backbone.width=16",
        "trainer.epochs=60",
        "trainer.checkpoint_seconds=0",
        *QUICK[1:],
    )
    with start(*command) as sweep:
        while not (runs() and list(Path("outputs/cache/checkpoints").glob("*.bin"))):
            assert sweep.poll() is None, sweep.stdout.read()
            time.sleep(0.002)
        sweep.send_signal(stop)
        printed = sweep.stdout.read()
    assert sweep.returncode == (130 if stop == signal.SIGTERM else -stop), printed
    assert len(runs()) == 1
    resumed = cli(*command).out
    assert "Resuming" in resumed
    assert "1 finished, 1 skipped" in resumed
    cli(*command, "output_dir=unbroken")
    assert all(same_predictions(*pair) for pair in zip(runs(), runs("unbroken"), strict=True))


def test_four_processes_at_once_lose_and_duplicate_nothing(cli):
    jobs = [start(f"method={method}", *SMALL) for method in ("softmax", "softmax", "knn", "vim")]
    printed = [job.communicate()[0] for job in jobs]
    assert [job.returncode for job in jobs] == [0] * 4, printed
    assert sum("Skipped" in text for text in printed) == 1
    assert [row["method"] for row in table()] == ["knn", "softmax", "vim"]
    assert sum(run.record().networks_trained for run in runs()) == 1
    assert not Path("outputs/replaced").exists()


def test_joblib_gives_the_serial_result_and_survives_a_killed_worker(cli, process, fragile):
    parallel = ("hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "threads=1", "output_dir='a,b'")
    result = process(
        "-m", *fragile, "method.fault=none,kill", *parallel, status=1, WANDB_MODE="disabled"
    )
    assert "1 finished, 0 skipped, 1 failed" in result.out
    assert "worker was killed" in result.out
    assert "Traceback" not in result.err
    cli(*fragile)
    (finished,) = (run for run in runs("a,b") if run.record().status == "finished")
    assert same_predictions(finished, runs()[0])


def test_submitit_waits_for_the_jobs_that_outlive_a_killed_one(cli, fragile, tmp_path, monkeypatch):
    submitit = pytest.importorskip("submitit")
    monkeypatch.setattr(submitit.Job, "_results_timeout_s", 0.5)  # when it gives up on the first
    monkeypatch.setenv("SLOW_SECONDS", "3")
    result = cli(
        "-m", *fragile, "method.fault=kill,slow", "hydra/launcher=submitit_local", status=1
    )
    assert "1 finished, 0 skipped, 1 failed" in result.out
    assert "worker was killed" in result.out
    assert len(table(tmp_path / "outputs")) == 1


def test_the_slurm_preset_requeues(tmp_path, monkeypatch):
    pytest.importorskip("submitit")
    monkeypatch.setattr("submitit.SlurmExecutor.affinity", lambda _: 2)  # as if srun were here
    plan = make_plan(["hydra/launcher=slurm", "hydra.launcher.partition=gpu"], sweeps=True)
    slurm = submitit_executor(plan.launcher, tmp_path)._executor
    script = slurm._make_submission_file_text("COMMAND", "uid")
    for line in ("--requeue", "--partition=gpu", "--cpus-per-task=2", "--job-name=uqbench"):
        assert f"#SBATCH {line}\n" in script
    assert f"--output={tmp_path}/.submitit/" in script
    assert slurm.max_num_timeout == 20
    assignment = Assignment.of(execute, job_of(plan.requests[0]))
    assert assignment.checkpoint().function is assignment


def test_a_large_slurm_sweep_goes_in_several_arrays(tmp_path, monkeypatch):
    sizes = []

    def submit_array(batch):
        numbers = range(sum(sizes), sum(sizes) + len(batch))
        sizes.append(len(batch))
        return [SimpleNamespace(results=lambda n=n: [Reply(n, [], {})]) for n in numbers]

    executor = SimpleNamespace(submit_array=submit_array)
    monkeypatch.setattr("uqbench.pipeline.executor.submitit_executor", lambda *_: executor)
    pytest.importorskip("submitit")
    plan = make_plan(["hydra/launcher=slurm", f"output_dir={tmp_path}"], sweeps=True)
    job = job_of(plan.requests[0])
    with Executor(resources_for([job], plan.launcher), print) as slurm:
        results = dict(slurm.results(dict.fromkeys(range(2300), (execute, job))))
    assert sizes == [1000, 1000, 300]
    assert sorted(results) == sorted(results.values()) == list(range(2300))


def test_workers_end_when_their_parent_is_killed(cli, fragile):
    with start("-m", *fragile, "method.fault=slow", "seed=0,1", "hydra/launcher=joblib") as sweep:
        while not list(Path("outputs/cache").glob("started")):
            assert sweep.poll() is None, sweep.stdout.read()
            time.sleep(0.05)
        workers = psutil.Process(sweep.pid).children(recursive=True)
        sweep.kill()
        sweep.stdout.read()  # ends when the last of them has let go of it
    assert workers
    assert not runs()


CRASHING = """
from dataclasses import dataclass
from uqbench.data import TwoMoons

@dataclass(frozen=True, kw_only=True)
class Crashing(TwoMoons):
    def load(self, data_dir, evaluate):
        raise KeyError("column")
"""


def test_a_data_set_that_crashes_costs_only_its_own_jobs(cli):
    Path("mine/dataset").mkdir(parents=True)
    Path("mine/crashing.py").write_text(CRASHING)
    Path("mine/dataset/bad.yaml").write_text(
        "{defaults: [two_moons, _self_], _target_: crashing.Crashing, name: bad}"
    )
    words = ("--config-dir", "mine", "method=softmax", "dataset=two_moons,bad", "workers=2")
    printed = cli("-m", *words, *SMALL, status=1).out
    assert "1 finished, 0 skipped, 1 failed" in printed
    assert "KeyError: 'column'" in printed


def test_a_job_that_is_sent_away_hashes_the_code_that_it_finds_there():
    (request,) = make_plan(["method=softmax"], sweeps=False).requests
    experiment = job_of(request).experiment
    assert experiment.code
    assert "code" not in vars(pickle.loads(pickle.dumps(experiment)))


def test_a_member_of_choose_that_crashes_leaves_its_traceback(cli, fragile, no_figure_files):
    cli("choose", "--single", *fragile, "method.fault=none,odd", "workers=1")
    (failed,) = (run for run in runs() if run.record().status == "failed")
    assert "in fit" in failed.traceback_file.read_text()
