"""Storing an attribute again makes no version unless a job would get something else."""

from concurrent.futures import ThreadPoolExecutor

import pytest

SEA = {"words": ["wave", "tide"]}


def store(stack, fields):
    return stack.app.test_client().post("/v1/attributes", json={"name": "own", **fields}).json["version"]


@pytest.mark.both_databases
def test_the_same_bag_is_one_version_however_many_store_it_at_once(stack):
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(store, [stack] * 8, [SEA] * 8)) == {1}
    assert [store(stack, each) for each in ({"words": ["wave"]}, SEA, SEA)] == [2, 3, 3]
    stack.http.delete("/v1/attributes/own")
    assert store(stack, SEA) == 4


def test_so_are_a_description_and_each_models_head(make_stack):
    stack, layer = make_stack(), {"labels": ["a", "b"], "weight": [[0.1] * 768] * 2, "bias": [0, 1]}
    heads = [{"model": model, **layer} for model in ("gpt2", "distilgpt2")]
    assert [store(stack, each) for each in (*heads, *heads, *[{"description": "a joke"}] * 2)] == [1, 2, 1, 2, 3, 3]
    assert store(stack, heads[0]) == 4
