import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from tests.support import QUICK, experiment, only_run, runs
from uqbench.core.data import Augmentation, Preprocessing, Split
from uqbench.core.likelihoods import Categorical
from uqbench.core.stage import Batch
from uqbench.engine import devices
from uqbench.engine.averaging import WeightAverage
from uqbench.engine.batches import Batches, Scaling, augment
from uqbench.engine.loop import _EpochOutputs
from uqbench.engine.optimiser import Optimiser, learning_rate
from uqbench.pipeline.evaluate import evaluate

SMALL = ("method=softmax", "backbone.width=32")
CPU = torch.device("cpu")


@pytest.mark.parametrize(("count", "sizes"), [(8, [4, 4]), (9, [4, 5]), (10, [4, 4, 2]), (1, [1])])
def test_an_epoch_shows_each_example_once_and_never_ends_in_a_batch_of_one(count, sizes):
    split = Split(np.arange(count, dtype=np.uint8)[:, None], np.arange(count), np.arange(count))
    batches = Batches.of(split, Scaling(Preprocessing((1.0,), (2.0,)), CPU))
    steps = replace(experiment().trainer, batch_size=4).steps_per_epoch(count)
    batches = list(batches.shuffled(4, steps))
    inputs, labels = (torch.cat(parts) for parts in zip(*batches, strict=True))
    assert [len(batch.labels) for batch in batches] == sizes
    assert sorted(labels.tolist()) == list(range(count))
    assert torch.equal(inputs[:, 0], (labels - 1) / 2)


def test_an_epochs_figures_weigh_each_example_alike_even_if_it_is_cut_short():
    torch.manual_seed(0)
    logits, labels = torch.randn(10, 3), torch.randint(3, (10,))
    outputs = _EpochOutputs(capacity=14)
    for batch in map(Batch, logits.split(4), labels.split(4)):
        outputs.add(batch, cross_entropy(*batch), batch.inputs)
    nll = cross_entropy(logits, labels).item()
    accuracy = (logits.argmax(1) == labels).float().mean().item()
    expected = {"val_loss": nll, "val_nll": nll, "val_accuracy": accuracy}
    assert outputs.means("val", Categorical()) == pytest.approx(expected)


def test_augmentation_gives_each_image_one_of_the_crops_or_its_mirror():
    torch.manual_seed(0)
    image = torch.arange(1, 25, dtype=torch.uint8).view(2, 3, 4)
    padded = torch.nn.functional.pad(image, [1] * 4)
    crops = [padded[:, y : y + 3, x : x + 4] for y in range(3) for x in range(3)]
    seen = augment(image.expand(400, -1, -1, -1), Augmentation(crop_padding=1, flip=True))
    possible = crops + [crop.flip(2) for crop in crops]
    assert {tuple(x.flatten().tolist()) for x in seen} == {
        tuple(x.flatten().tolist()) for x in possible
    }


def test_alternating_flips_show_each_image_both_ways_in_two_epochs():
    images = np.tile(np.array([0, 1], np.uint8), (10, 1, 1, 1))
    split = Split(images, np.arange(10), np.arange(10))
    batches = Batches.of(split, Scaling(Preprocessing(), CPU), Augmentation(flip=True))
    flipped = []
    for turn in range(2):
        ((inputs, labels),) = batches.shuffled(10, steps=1, flip_turn=turn)
        flipped.append(labels[inputs[:, 0, 0, 0] == 1].tolist())
    assert list(map(len, flipped)) == [5, 5]
    assert sorted(flipped[0] + flipped[1]) == list(range(10))


@pytest.mark.parametrize(
    ("name", "oracle", "options"),
    [
        ("adam", torch.optim.Adam, {"betas": (0.8, 0.999)}),
        ("adamw", torch.optim.AdamW, {"betas": (0.8, 0.999)}),
        ("sgd", torch.optim.SGD, {"momentum": 0.8}),
    ],
)
@pytest.mark.quick
def test_updates_match_the_optimiser_classes_of_torch(float64, name, oracle, options):
    start = torch.randn(3, 5)
    ours, theirs = ([torch.nn.Parameter(row.clone()) for row in start] for _ in range(2))
    trainer = replace(experiment().trainer, optimizer=name, momentum=0.8, weight_decay=0.3)
    optimiser = Optimiser(ours, undecayed=ours[:1], trainer=trainer)
    groups = [{"params": theirs[:1], "weight_decay": 0}, {"params": theirs[1:]}]
    expected = oracle(groups, lr=0.1, weight_decay=0.3, **options)
    for used in (2, 3, 2, 3, 3):  # the last parameter does not always get a gradient
        expected.zero_grad()
        for parameters in (ours, theirs):
            torch.stack(parameters[:used]).sin().prod(0).sum().backward()
        optimiser.step(0.1)
        expected.step()
    torch.testing.assert_close(ours, theirs)


def test_schedules():
    long, default = experiment("trainer=long").trainer, experiment().trainer
    assert [learning_rate(long, epoch / 350) for epoch in (149, 150, 249, 250)] == pytest.approx(
        [0.1, 0.01, 0.01, 0.001]
    )
    assert [
        learning_rate(default, done) / default.lr for done in (0, 0.25, 0.625, 1)
    ] == pytest.approx([0.04, 1, 0.5, 0])
    linear = replace(default, schedule="linear", lr=2)
    assert [learning_rate(linear, done) for done in (0, 0.25, 1)] == [2, 1.5, 0]


def validation_nll(result):
    (nll,) = (row.value for row in result.metric_rows if row[:3] == ("val", "", "nll"))
    return nll


@pytest.mark.quick
def test_early_stopping_keeps_the_best_epoch(evaluated):
    result = evaluated(*SMALL, "trainer.patience=2", "trainer.lr=0.05", "trainer.schedule=constant")
    losses = [epoch["val_nll"] for epoch in result.history]
    assert np.argmin(losses) == len(losses) - 3
    assert validation_nll(result) == pytest.approx(min(losses), rel=1e-5)


def test_the_best_epoch_of_the_average_is_kept(evaluated):
    result = evaluated(*SMALL, "trainer=early_stopping", "trainer.epochs=best", "trainer.lr=0.05")
    losses = [epoch["val_nll"] for epoch in result.history]
    assert np.argmin(losses) == len(losses) - 21
    assert validation_nll(result) == pytest.approx(min(losses), rel=1e-4)


@pytest.mark.parametrize(
    ("n_train", "n_val", "epochs", "patience"),
    [(200, 20, 6000, 20), (12_800, 900, 120, 6), (10**6, 10**5, 80, 2), (12_800, 0, 12, None)],
)
def test_best_is_spelled_out_for_the_size_of_the_data(n_train, n_val, epochs, patience):
    trainer = experiment("trainer.epochs=best").trainer.resolved(n_train, n_val)
    assert (trainer.epochs, trainer.patience) == (epochs, patience)


@torch.no_grad()
def test_the_average_forgets_at_its_decay_and_is_lent_for_validation(float64):
    layer = torch.nn.BatchNorm1d(1)
    average = WeightAverage(layer, 0.9)
    for step, value in [(0, 5.0), (1000, 2.0), (1001, 2.0)]:
        layer.weight.fill_(value)
        layer.running_mean.fill_(value)
        average.update(step)
    with average.applied():
        assert layer.weight.item() == layer.running_mean.item() == pytest.approx(2 + 3 * 0.9**2)
    assert layer.weight.item() == 2


@pytest.mark.parametrize(("optimizer", "shrunk"), [("adamw", 0.95), ("sgd", 1)])
def test_encoder_decay_shrinks_only_the_encoders_matrices(optimizer, shrunk):
    words = (
        "trainer.weight_decay=0",
        "trainer.encoder_decay=0.5",
        f"trainer.optimizer={optimizer}",
    )
    parameters = [torch.nn.Parameter(torch.ones(shape)) for shape in [(1, 1), (1,), (1, 1)]]
    for parameter in parameters:
        parameter.grad = torch.zeros_like(parameter)
    Optimiser(parameters, [], experiment(*words).trainer, encoder=parameters[:2]).step(0.1)
    assert [parameter.item() for parameter in parameters] == pytest.approx([shrunk, 1, 1])


def test_many_epochs_are_all_validated_only_if_the_best_is_kept(evaluated):
    def validated(*words):
        settings = ("dataset=two_moons", "dataset.train=20", "backbone.width=4")
        history = evaluated("method=softmax", *settings, *words).history
        return [epoch["epoch"] for epoch in history if "val_nll" in epoch]

    assert validated("trainer.epochs=53") == [1, 10, 20, 30, 40, 50, 53]
    assert validated("trainer.epochs=53", "trainer.patience=53") == list(range(1, 54))
    assert validated("trainer.epochs=12") == list(range(1, 13))


def test_training_stops_at_the_goal(evaluated):
    history = evaluated(*SMALL, "trainer.stop_at_accuracy=0.8").history
    *earlier, last = (epoch["train_accuracy"] for epoch in history)
    assert max(earlier) < 0.8 <= last


def test_each_trainer_option_changes_the_result(evaluated):
    changes = (
        "lr=0.01 batch_size=64 optimizer=sgd optimizer=adam schedule=cosine momentum=0.5 "
        "weight_decay=1 clip_norm=0.01 precision=bf16 max_steps=1 average=0.9"
    )

    def log_probs(*overrides):
        return evaluated(*SMALL, "trainer.epochs=2", *overrides).predictions["test"].log_probs

    default = log_probs()
    for change in changes.split():
        assert not np.array_equal(default, log_probs(f"trainer.{change}")), change


def test_a_nan_loss_stops_the_run(cli):
    message = cli(*SMALL, *QUICK, "trainer.optimizer=sgd", "trainer.lr=1e30", status=1).message
    assert "nan" in message
    assert "trainer.lr" in message
    assert only_run().record().status == "failed"


def test_parallel_jobs_take_gpus_in_turn(monkeypatch):
    monkeypatch.setattr(torch, "ones", lambda size, device: torch.zeros(size))  # they all work
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    chosen = [str(devices.choose_device("auto", number)) for number in range(3)]
    assert chosen == ["cuda:0", "cuda:1", "cuda:0"]
    assert str(devices.choose_device("cuda:1", 0)) == "cuda:1"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_every_method_runs_on_a_gpu(cli):
    cli("-m", "method=glob(*)", "device=cuda", "backbone=cnn", "trainer.precision=bf16", *QUICK)
    assert {run.record().device for run in runs()} == {"cuda:0"}


def test_compiling_wraps_the_encoder_for_training_alone(monkeypatch):
    graphs = []

    def as_traced(graph, _):  # the default backend would spend a minute in a C++ compiler
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=as_traced))
    eager = evaluate(experiment(*SMALL, *QUICK))
    assert not graphs
    compiled = evaluate(experiment(*SMALL, *QUICK, "trainer.compile=true"))
    assert graphs
    np.testing.assert_array_equal(*(r.predictions["test"].log_probs for r in (eager, compiled)))
    inputs = np.zeros((3, 1, 8, 8), np.uint8)
    n_graphs = len(graphs)
    restored = pickle.loads(pickle.dumps(compiled.model))
    np.testing.assert_array_equal(restored.predict(inputs).probs, eager.model.predict(inputs).probs)
    assert len(graphs) == n_graphs
