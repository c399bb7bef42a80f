"""The plain network on CIFAR-10 from scratch: a whole run, and where a step's time goes."""

from collections import Counter
from dataclasses import replace

from scripts.bench.measure import UQBENCH, measure, quality

_PLAIN = (
    "experiment=cifar10_fast",
    "method=softmax",
    "dataset.skip_ood=[tiny_imagenet,svhn,mnist]",
    "report=false",
)
_KINDS = ("conv", "pool", "gelu", "batch_norm", "mm")  # in the names of torch's operators
_PROFILED_STEPS = 8


def step_shares() -> dict[str, float]:
    """Return the share of a training step's time that each kind of operator takes."""
    # A child's peak memory starts from its parent's, so torch is imported after the whole run.
    from torch.profiler import profile

    from scripts.bench.our_side import context
    from uqbench.core.stage import Stage
    from uqbench.engine.autocast import quickest_precision
    from uqbench.engine.loop import Loop

    _, ctx = context(*_PLAIN, f"trainer.max_steps={_PROFILED_STEPS}")
    trainer = replace(ctx.trainer, precision=quickest_precision(ctx.blueprint, ctx.device))
    train, val = ctx.prepared.seen.values()
    no_rows = val.take(val.labels[:0])
    loop = Loop(ctx.blueprint.network(), Stage(), trainer, train, no_rows, encoded=False)
    loop.run(None, lambda _: None)  # the first steps prepare the kernels
    with profile() as profiler:
        loop.run(None, lambda _: None)
    microseconds = Counter[str]()
    for event in profiler.key_averages():
        kind = next((kind for kind in _KINDS if kind in event.key), "other")
        microseconds[kind] += event.self_cpu_time_total
    return {kind: time / microseconds.total() for kind, time in microseconds.most_common()}


def main() -> None:
    cost = measure(*UQBENCH, "--run", *_PLAIN)
    print(f"the whole run: {cost}; {quality(cost.rows, 'train_seconds')}")
    print(quality(cost.rows, "accuracy", "nll", "ece", "auroc_cifar100"))
    print("a step:", ", ".join(f"{kind} {share:.0%}" for kind, share in step_shares().items()))


if __name__ == "__main__":
    main()
