"""A user's table as a data set. Its path from a file to splits has two steps.

1. `parsing` reads all that needs no split: the labels (`labels`), each column's type (`columns`),
   and the groups and times that tie rows together.
2. `dataset` splits the rows, fits an encoder to each column (`columns`), checks the columns
   (`checks`), and encodes them. It may add OOD sets (`ood`) and subgroups (`subgroups`).

`spellings`, `outliers` and `leakage` are the statistical tests that those steps rest on.
"""
