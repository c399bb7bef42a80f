"""Examples of held-out classes are as new to a model as the test examples are."""

import numpy as np

LABELS = np.arange(900) % 3
INPUTS = np.random.default_rng(0).normal(LABELS[:, None], size=(900, 4))


def test_they_share_no_group_with_the_examples_that_a_model_learns_from(read, tmp_path):
    people = np.arange(900) // 9  # each shows every class
    np.savez(tmp_path / "x.npz", x=INPUTS, y=LABELS, groups=people)
    splits = read("arrays", tmp_path / "x.npz", holdout=[2]).splits
    held_out = splits["ood_holdout"].ids
    assert len(held_out) >= 20
    assert set(people[held_out]) <= set(people[splits["test"].ids])


def test_they_come_from_the_test_set_where_the_data_bring_one(read, tmp_path):
    arrays = {"x": INPUTS[:600], "y": LABELS[:600], "x_test": INPUTS[600:], "y_test": LABELS[600:]}
    np.savez(tmp_path / "x.npz", **arrays)
    held_out = read("arrays", tmp_path / "x.npz", holdout=[2]).splits["ood_holdout"].ids
    assert len(held_out) >= 20
    assert held_out.min() >= 600
