"""What was written against a release, or stored by it, still works."""

import json
import pickle
from pathlib import Path

import pytest

import statsagg as sa
from watch.scripts import python

DATA = Path(__file__).parent / "data"
JUDGEMENTS = ("verdict", "advice", "what_if")  # These improve. What was measured stays.


def assert_holds(now, then):
    """Keys may have been added."""
    if isinstance(then, dict):
        for key in then.keys() - JUDGEMENTS:
            assert_holds(now[key], then[key])
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == (pytest.approx(then, rel=1e-9) if isinstance(then, float) else then)


def test_a_program(tmp_path):
    assert python(tmp_path, DATA / "released" / "program.py") == ("", "")


@pytest.mark.parametrize("pipeline", ["train", "text"])
def test_a_logdir_of_format_1_gives_the_same_figures(pipeline):
    then = json.loads((DATA / "released" / "reports.json").read_text())[pipeline]
    assert_holds(sa.diagnose(DATA / "logdir-v1", pipeline=pipeline).to_dict(), then)


@pytest.mark.filterwarnings("ignore:statsagg. this copy of an aggregator cannot reach")
def test_pickled_pipelines_give_their_data_and_record():
    old = pickle.loads((DATA / "released" / "pipelines.pickle").read_bytes())
    for dataset in sa.watch(old["dataset"]), old["watched dataset"]:
        assert [batch.tolist() for batch in dataset] == [[4, 3], [2, 1]]
        roles = [stage.role for stage in sa.diagnose(dataset.aggregator).stages]
        assert roles == ["source", "map", "batch", "buffer"]
    assert (list(old["loader"]), list(old["list"])) == ([1, 5], [1, 2])
    assert old["loader"].aggregator.snapshot().histograms["train::sum::execution_time"].count == 2
    assert old["list"].aggregator.snapshot().histograms["consumer::wait_time"].count == 1


def test_a_pickled_snapshot_and_stage():
    snapshot, size = pickle.loads((DATA / "released" / "objects.pickle").read_bytes())
    assert sa.diagnose(snapshot.merge(sa.Snapshot())).bottleneck.name == "sleep"
    watched = sa.watch(map(size, [-1, -2]))
    assert list(watched) == [1, 2]
    assert watched.aggregator.snapshot().histograms["size::execution_time"].count == 2
