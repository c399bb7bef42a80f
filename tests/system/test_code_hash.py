"""Hashes of code that no file holds."""

from uqbench.system.code_hash import hash_user_code


def annotated_with(first, second):
    def function(a: first, b: second):
        return a

    return hash_user_code([function])["function"]


def test_a_hash_depends_on_annotations_but_not_on_whether_they_are_one_object():
    shared = dict[str, list[int]]
    separate = annotated_with(dict[str, list[int]], dict[str, list[int]])
    assert annotated_with(shared, shared) == separate
    assert annotated_with(shared, dict[str, list[float]]) != separate
