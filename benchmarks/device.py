"""The device's idle share against the truth, on a CUDA GPU: `python -m benchmarks.device`.

The truth is one minus the watched loop's rate times the step's time, which is measured by running
steps with no input. `python -m benchmarks.device jax` does the same for JAX. On the CPU its input
sleeps, so as not to take the device's cores.
"""

import itertools
import sys
import time

import statsagg as sa

_SECS = 4


def compute(secs):
    end = time.thread_time() + secs
    while time.thread_time() < end:
        pass


class Batches:
    def __init__(self, secs, make, work=compute):
        self.secs, self.make, self.work = secs, make, work

    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        self.work(self.secs)
        return self.make(index)


def secs_each(step, finish, count=100):
    for _ in range(2):  # The first round warms up.
        began = time.perf_counter()
        for _ in range(count):
            step()
        finish()
    return (time.perf_counter() - began) / count


def judge(what, loader, step, finish, step_secs):
    watched, began = sa.watch(loader), None
    for number, batch in enumerate(watched):
        step(batch)
        if number == 10:
            finish()
            began = time.perf_counter()
        elif began and time.perf_counter() > began + _SECS:
            break
    report = sa.diagnose(watched.aggregator)
    finish()
    truth = 1 - (number - 10) * step_secs / (time.perf_counter() - began)
    idle, found = report.device_idle_fraction, report.to_dict()
    print(
        f"{what}: host waits {report.wait_fraction:.1%}, idle {idle:.1%}, truth {truth:.1%}, "
        f"statsagg {found['statsagg_secs'] * 1e6:.0f} us a batch\n    {report.verdict}",
        *report.advice[:1],
        *found["notes"],
        sep="\n    ",
        flush=True,
    )


def with_torch():
    import torch
    from accelerate import Accelerator
    from timm.data.loader import PrefetchLoader
    from torch.utils.data import DataLoader

    weights, finish = torch.randn(4096, 4096, device="cuda"), torch.cuda.synchronize

    def kernels():
        for _ in range(4):
            result = weights @ weights
        return result

    def loader(load_over_step, workers=0, pin=False):
        def make(index):
            return torch.full((8, 3, 64, 64), index % 256, dtype=torch.uint8), torch.zeros(8)

        data = Batches(load_over_step * step_secs * max(1, workers), make)
        return DataLoader(data, batch_size=None, num_workers=workers, pin_memory=pin)

    def step(batch, non_blocking=False):
        batch[0].to("cuda", non_blocking=non_blocking)
        return kernels()

    def overlapped(batch):
        step(batch, non_blocking=True)
        events.append(torch.cuda.current_stream().record_event())
        events.pop(0).synchronize()

    step_secs, events = secs_each(kernels, finish), [torch.cuda.Event() for _ in range(3)]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernels()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {step_secs:.4f} s a step")
    for load in 0.6, 1.6:
        jobs = {
            "no workers": (loader(load), step),
            "item() in each step": (loader(load), lambda batch: step(batch)[0, 0].item()),
            "workers, pinned": (loader(load, 4, True), overlapped),
            "CUDA graph": (loader(load), lambda batch: (batch[0].cuda(), graph.replay())),
            "Accelerate": (Accelerator().prepare(loader(load, 4)), step),
            "timm": (PrefetchLoader(loader(load, 4, True)), overlapped),
        }
        for what, (batches, its_step) in jobs.items():
            judge(f"{what}, input {load} of a step", batches, its_step, finish, step_secs)


def with_jax():
    import jax
    import numpy as np

    on_cpu = jax.default_backend() == "cpu"
    size = 400 if on_cpu else 8192
    update = jax.jit(
        lambda w, x: jax.lax.fori_loop(0, 6, lambda _, a: a @ a, w * x), donate_argnums=0
    )
    state, other_arrays = [jax.numpy.eye(size)], [jax.numpy.zeros(3) for _ in range(1000)]
    losses = [other_arrays[0]] * 3

    def step(batch=np.float32(1)):  # noqa: B008
        state[0] = update(state[0], batch)
        losses.append(state[0][0, 0])
        losses.pop(0).block_until_ready()

    def finish():
        state[0].block_until_ready()

    step_secs = secs_each(step, finish)
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}, {step_secs:.4f} s a step")
    for load in 0.6, 1.6, 3:
        data = Batches(load * step_secs, lambda _: np.float32(1), time.sleep if on_cpu else compute)
        batches = map(data.__getitem__, itertools.count())
        judge(f"JAX, input {load} of a step", batches, step, finish, step_secs)


if __name__ == "__main__":
    with_jax() if sys.argv[1:] == ["jax"] else with_torch()
