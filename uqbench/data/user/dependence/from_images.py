"""The search on a folder of images, which may hold the user's own test set."""

from dataclasses import replace

import numpy as np

from uqbench.data.user.dependence.copies import joined_groups
from uqbench.data.user.dependence.rows import Rows
from uqbench.data.user.dependence.search import RowDependence, find_dependence
from uqbench.data.user.image_format import Descriptors


def dependence_in_images(
    descriptors: Descriptors, labels: np.ndarray, test_ids: np.ndarray | None
) -> RowDependence:
    """Group the copies, including those that tie a test image to a training image."""

    def search(ids: np.ndarray) -> RowDependence:
        thumbnails, colours = descriptors
        rows = Rows(
            labels[ids], signals=thumbnails[ids], colours=None if colours is None else colours[ids]
        )
        return find_dependence(rows, RowDependence(), seeks_times=False)

    all_ids = np.arange(len(labels))
    in_all = search(all_ids)
    if test_ids is None:
        return in_all

    # Test images crowd the others' neighbourhoods, which hides copies, so those are searched alone.
    other_ids = np.delete(all_ids, test_ids)
    in_others = search(other_ids)
    if in_others.groups is None:
        return in_all
    groups = all_ids.copy()
    groups[other_ids] = other_ids[in_others.groups]
    if in_all.groups is not None:
        groups = joined_groups(groups, in_all.groups)
    return replace(in_others, groups=groups)
