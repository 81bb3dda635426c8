"""Records small tf.data profiles with a known answer. Needs TensorFlow.

Usage: python record.py OUTPUT_DIR [PIPELINE ...]
"""

import gc
import sys
import tempfile
import time
from pathlib import Path

import tensorflow as tf
from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

Dataset = tf.data.Dataset


def slow(millis):
    def wait(x):
        time.sleep(millis / 1000)
        return x

    return lambda x: tf.ensure_shape(tf.numpy_function(wait, [x], tf.int64), [])


def numbers(count=100_000):
    return Dataset.range(count)


def with_threads(dataset):
    """A sleeping function holds a thread of the pool, which is only as large as the machine."""
    options = tf.data.Options()
    options.threading.private_threadpool_size = 16
    return dataset.with_options(options)


def steps(dataset, count=20, step_millis=0, warm=0):
    iterator = iter(with_threads(dataset))

    def run(count=count):
        for _ in range(count):
            next(iterator)
            time.sleep(step_millis / 1000)

    run(warm)
    return run


def epochs(dataset, count, step_millis=0):
    def run():
        for _ in range(count):
            for _ in with_threads(dataset):
                time.sleep(step_millis / 1000)

    return run


def train_and_validate():
    train = epochs(numbers(6).map(slow(2)).prefetch(2), 1, step_millis=25)
    validate = epochs(numbers(5).filter(lambda x: slow(10)(x) >= 0), 1)
    return lambda: [(train(), validate()) for _ in range(2)]


def same_stages_twice():
    train = epochs(numbers(6).map(slow(2)).prefetch(2), 1, step_millis=25)
    validate = epochs(numbers(5).map(slow(10)).prefetch(2), 1)
    return lambda: [(train(), validate()) for _ in range(2)]


def distributed():
    strategy = tf.distribute.MirroredStrategy(["/cpu:0", "/cpu:1"])
    iterator = iter(strategy.experimental_distribute_dataset(numbers().map(slow(6)).batch(2)))
    return lambda: [next(iterator) for _ in range(10)]


def function_loop(map_millis, body_millis):
    dataset = with_threads(numbers(10).map(slow(map_millis)).prefetch(2))

    @tf.function
    def loop():
        total = tf.constant(0, tf.int64)
        for x in dataset:
            total += slow(body_millis)(x)
        return total

    loop()
    return lambda: [loop(), loop()]


def abandoned_iterators():
    dataset = numbers().map(slow(5)).shuffle(10).batch(1).prefetch(1)
    return lambda: [steps(dataset, count=4, step_millis=10)() for _ in range(4)]


def graph_steps(map_millis, step_millis):
    iterator = iter(with_threads(numbers().map(slow(map_millis))))
    step = tf.function(lambda: slow(step_millis)(next(iterator)))
    step()
    return lambda: [step() for _ in range(10)]


def unbounded(dataset, millis):
    return dataset.map(slow(millis), 4, use_unbounded_threadpool=True)


def generator(millis):
    def generate():
        while True:
            time.sleep(millis / 1000)
            yield 0

    return Dataset.from_generator(generate, output_signature=tf.TensorSpec([], tf.int64))


PIPELINES = {
    "parallel_then_sequential": lambda: steps(numbers().map(slow(16), 8).map(slow(7)).prefetch(2)),
    "sequential_then_parallel": lambda: steps(numbers().map(slow(7)).map(slow(16), 8).prefetch(2)),
    "slower_parallel": lambda: steps(numbers().map(slow(60), 4).map(slow(7)).prefetch(2)),
    "slower_parallel_last": lambda: steps(numbers().map(slow(7)).map(slow(60), 4).prefetch(2)),
    "two_parallel": lambda: steps(numbers().map(slow(20), 2).map(slow(30), 8), count=30),
    "two_parallel_last": lambda: steps(numbers().map(slow(30), 8).map(slow(20), 2), count=30),
    "autotuned": lambda: steps(numbers().map(slow(2)).map(slow(60), tf.data.AUTOTUNE), warm=3),
    "slower_consumer": lambda: steps(numbers().map(slow(10)).prefetch(2), 12, step_millis=20),
    "slower_consumer_parallel": lambda: steps(numbers().map(slow(30), 4), 12, step_millis=20),
    "slightly_faster_consumer": lambda: steps(numbers().map(slow(20)), 12, step_millis=15),
    "epochs": lambda: epochs(numbers(6).map(slow(8)).prefetch(2), 4),
    "healthy_epochs": lambda: epochs(numbers(6).map(slow(4)).shuffle(6), 3, step_millis=10),
    "cache": lambda: epochs(numbers(6).map(slow(15)).cache().filter(lambda x: slow(9)(x) >= 0), 4),
    "flat_map": lambda: steps(numbers().flat_map(lambda x: numbers(3).map(slow(8)))),
    "repeat": lambda: steps(numbers(4).map(slow(5)).repeat().batch(2), count=10),
    "concatenate": lambda: steps(numbers(5).map(slow(1)).concatenate(numbers().map(slow(8)))),
    "interleave_then_sequential": lambda: steps(
        numbers(4).interleave(lambda x: numbers().map(slow(16)), 4, 1, 4).map(slow(7))
    ),
    "prefetches_in_interleave": lambda: steps(
        numbers(4).interleave(lambda x: numbers().map(slow(16)).prefetch(1), 4).map(slow(7))
    ),
    "slow_interleave_function": lambda: steps(
        numbers().interleave(lambda x: Dataset.from_tensors(slow(20)(x)), 2, 1, 2).map(slow(2))
    ),
    "parallel_batch": lambda: steps(numbers().map(slow(4)).batch(3, num_parallel_calls=2), 10),
    "map_and_batch_slow_source": lambda: steps(generator(5).map(slow(8), 4).batch(4), count=8),
    "map_and_batch": lambda: steps(generator(1).map(slow(16), 2).batch(4), count=8),
    "stalled_mid_stream": lambda: steps(numbers().map(slow(12)).prefetch(8), count=12, warm=4),
    "generator_to_device": lambda: steps(
        generator(8).apply(tf.data.experimental.prefetch_to_device("/cpu:1", 2)), count=10
    ),
    "healthy_to_device": lambda: steps(
        numbers().map(slow(8)).apply(tf.data.experimental.prefetch_to_device("/cpu:1", 2)),
        count=10,
        step_millis=20,
    ),
    "train_and_validate": train_and_validate,
    "same_stages_twice": same_stages_twice,
    "distributed": distributed,
    "slow_loop_body": lambda: function_loop(4, 12),
    "slow_loop_input": lambda: function_loop(12, 4),
    "abandoned_iterators": abandoned_iterators,
    "slow_graph_step": lambda: graph_steps(5, 15),
    "slow_graph_input": lambda: graph_steps(15, 5),
    "slow_unbounded": lambda: steps(unbounded(numbers().map(slow(7)), 40)),
    "fast_unbounded": lambda: steps(unbounded(numbers(), 16).map(slow(7))),
    "reduce_in_map": lambda: steps(
        numbers().map(lambda x: numbers(2).map(slow(4)).reduce(x, tf.add)), 10, step_millis=25
    ),
}


def record(run):
    options = tf.profiler.experimental.ProfilerOptions(python_tracer_level=0, device_tracer_level=0)
    with tempfile.TemporaryDirectory() as logdir:
        with tf.profiler.experimental.Profile(logdir, options):
            run()
        space = XSpace.FromString(next(Path(logdir).rglob("*.xplane.pb")).read_bytes())
    planes = [plane for plane in space.planes if plane.name == "/host:CPU"]
    return XSpace(planes=planes, hostnames=["host-a"]).SerializeToString()


if __name__ == "__main__":
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    steps(numbers().map(slow(0)), count=2)()
    for name in sys.argv[2:] or PIPELINES:
        Path(sys.argv[1], f"{name}.xplane.pb").write_bytes(record(PIPELINES[name]()))
        gc.collect()
        time.sleep(0.2)
