"""Faults planted in a Dataset or a plain iterable on one thread, and what the report says."""

import json
import time

import pytest

import statsagg as sa
from support.clock import near
from support.work import Sleep

pytestmark = pytest.mark.usefixtures("simulated")


def decode(element):
    time.sleep(0.008)
    return element


def test_the_bottleneck_has_its_type_place_and_cost(diagnosed):
    dataset = sa.Dataset.range(30).map(abs).map(float).map(decode).map(int).map(str)
    report = diagnosed(dataset.batch(2), step_secs=0.004)
    assert report.input_bound and report.wait_fraction == near(0.8)
    assert report.bottleneck.name == "Map(decode)"
    assert report.bottleneck.type is sa.BottleneckType.SLOW_TRANSFORMATION_WITH_PARALLEL_VERSION
    assert report.bottleneck.location == f"{__file__}:{decode.__code__.co_firstlineno}"
    assert report.bottleneck.own_secs == near(0.016)
    assert "Map(decode)" in report.verdict


def test_a_slow_source(diagnosed):
    report = diagnosed(sa.Dataset.from_generator(lambda: map(decode, range(15))).map(abs))
    assert report.bottleneck.type is sa.BottleneckType.SLOW_SOURCE
    assert "interleave" in report.advice[0]


def test_cost_is_for_each_output_and_not_for_each_call(diagnosed):
    dataset = sa.Dataset.range(160).map(Sleep(0.002), name="often").batch(16)
    assert diagnosed(dataset.map(Sleep(0.01), name="long")).bottleneck.name == "often"


def test_a_slow_source_in_a_flat_map_should_be_interleaved(diagnosed):
    def read(_):
        return sa.Dataset.from_generator(lambda: map(decode, range(8)))

    report = diagnosed(sa.Dataset.range(4).flat_map(read))
    assert "on FlatMap(read), as an interleave" in report.advice[0]
    assert report.predict(parallelism={"read": 4}) == near(4 / 0.008)


def test_threads_do_not_run_an_interleave_s_own_function(diagnosed):
    report = diagnosed(sa.Dataset.range(20).interleave(lambda x: sa.Dataset.range(decode(1)), 2))
    assert report.bottleneck.role == "interleave"
    assert "num_parallel_calls" not in str(report)


def test_filling_a_shuffle_buffer_is_start_up(diagnosed):
    report = diagnosed(sa.Dataset.range(60).map(decode).shuffle(60), step_secs=0.01)
    assert not report.input_bound
    assert report.to_dict()["startup_secs"] == near(60 * 0.008)
    assert "start-up" in report.verdict and "spent in Map(decode)" in report.advice[0]
    assert report.to_dict()["headroom"] is None


def test_threads_help_a_stage_that_sleeps(diagnosed):
    report = diagnosed(sa.Dataset.range(30).map(decode))
    assert report.predict(parallelism={"decode": 4}) == near(4 / 0.008)
    assert "Set num_parallel_calls=" in report.advice[0] and "predicted" in report.advice[0]


def test_checkpoints_gain_nothing_from_threads():
    watched = sa.watch(sa.Dataset.range(101).map(decode))
    for number in watched:
        time.sleep(0.5 if number % 25 == 10 else 0.001)
    report = sa.diagnose(watched.aggregator)
    expected = 100 / (84 * 0.008 / 2 + 4 * 0.5)  # Each checkpoint fills a buffer of 4.
    assert report.predict(parallelism={"decode": 2}) == pytest.approx(expected, rel=0.02)


def test_a_pipeline_on_the_consumer_s_thread_should_prefetch(diagnosed):
    report = diagnosed(sa.Dataset.range(20).filter(lambda x: not time.sleep(0.01)), 0.01)
    assert any("End it with prefetch()" in advice for advice in report.advice)


def test_the_wait_that_finds_the_end_counts(diagnosed):
    report = diagnosed(sa.Dataset.range(60).map(decode).filter(lambda x: x < 5), step_secs=0.05)
    assert report.wait_fraction == near(59 * 0.008 / (59 * 0.008 + 4 * 0.05))


def test_the_rank_that_hangs_in_start_up_is_named(monkeypatch):
    aggregator, verdicts = sa.PullAggregator(), []
    for rank in "012":
        monkeypatch.setenv("RANK", rank)
        dataset = sa.Dataset.range(1).map(
            lambda _: verdicts.append(sa.diagnose(aggregator).verdict)
        )
        list(sa.watch(dataset, aggregator=aggregator, name="train"))
    assert "rank 2 is starting up" in verdicts[-1]


def test_the_times_add_up(diagnosed):
    found = diagnosed(sa.Dataset.range(20).map(decode).map(Sleep(0.002)), 0.004).to_dict()
    parts = sum(stage["own_secs"] for stage in found["stages"]) + found["consumer_secs"]
    assert parts + found["remainder_secs"] == pytest.approx(1 / found["throughput"])
    assert parts == near(0.014)
    assert json.loads(json.dumps(found, allow_nan=False)) == found


def test_too_little_data(diagnosed):
    for report in (sa.diagnose(sa.PullAggregator()), diagnosed(sa.Dataset.range(2).map(decode))):
        assert report.verdict.startswith("Too little data")
        assert (report.input_bound, report.to_dict()["enough_data"]) == (False, False)
    with pytest.raises(ValueError, match="nothing to predict from"):
        sa.diagnose(sa.PullAggregator()).predict(speedup={"decode": 2})


def test_untimed_work_asks_for_stage(diagnosed):
    report = diagnosed(map(decode, range(10)))
    assert report.input_bound and "not timed" in report.verdict
    assert "sa.stage" in report.advice[0]


def test_a_timed_function_in_a_plain_iterable():
    aggregator = sa.PullAggregator()
    timed = sa.stage(decode, aggregator=aggregator)
    timed(0)
    assert "waits are not" in sa.diagnose(aggregator).verdict
    list(sa.watch(map(timed, range(20)), aggregator=aggregator))
    report = sa.diagnose(aggregator)
    assert (report.bottleneck.name, len(report.pipelines)) == ("decode", 1)


def test_the_pipeline_that_ran_longest_is_the_default():
    aggregator = sa.PullAggregator()
    for name, count in (("validation", 5), ("train", 30)):
        list(sa.watch(sa.Dataset.range(count).map(decode), aggregator=aggregator, name=name))
    assert sa.diagnose(aggregator).pipelines == ["train", "validation"]
    assert sa.diagnose(aggregator.snapshot(), pipeline="validation").to_dict()["elements"] == 4
    with pytest.raises(ValueError, match="no pipeline 'test'; there are: 'train', 'validation'"):
        sa.diagnose(aggregator, pipeline="test")


def test_the_threshold_can_be_set():
    watched = sa.watch(sa.Dataset.range(10).map(decode))
    for _ in watched:
        time.sleep(0.02)
    assert sa.diagnose(watched.aggregator).input_bound
    assert not sa.diagnose(watched.aggregator, wait_threshold=0.9).input_bound


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"speedup": {"nope": 2}}, r"no stage 'nope'; choose from: 'Range', 'Map\(decode\)'"),
        ({"speedup": {"decode": 0}}, "above 0"),
        ({"parallelism": {"decode": 0}}, "at least 1"),
        ({"num_workers": 2}, "for a DataLoader"),
    ],
)
def test_bad_changes(diagnosed, change, message):
    with pytest.raises(ValueError, match=message):
        diagnosed(sa.Dataset.range(5).map(decode)).predict(**change)
