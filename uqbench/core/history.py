"""The rows that a run records as it trains: one for each epoch, and one for each active round."""

from typing import Required, TypedDict


class Epoch(TypedDict, total=False):
    """A row of history.csv. For a model that is no network, it is a step of its own training."""

    phase: Required[str]  # the stage's, after the prefix of any member or fold
    epoch: Required[int]  # from 1
    lr: float  # at the epoch's last step
    train_loss: float
    train_accuracy: float
    val_loss: float
    val_nll: float
    val_accuracy: float


class Round(TypedDict, total=False):
    """A row of active.csv: how good the model is with a given number of labels.

    It has the metrics of the task's quality, of which those that every run has are listed here.
    """

    labels: Required[int]
    # For classes
    accuracy: float
    nll: float
    brier: float
    ece: float
    adaptive_ece: float
    # For a numeric target
    rmse: float
    mae: float
    crps: float
    calibration_error: float
