"""Ways to use the fused kernels that reused buffers and borrowed threads must survive.

Each is checked against the portable path. Run as a script, it runs them all in a process that also uses
Numba's own parallel loops.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

import isthmus_pyg
from isthmus.models import GraphTransformer
from random_graphs import SCHEMA, assert_close, random_batch

MODEL = GraphTransformer(layers=2, expansion=1)


@cache
def data(seed):
    # Large enough for its buffers to be reused, and for threads to share it.
    return isthmus_pyg.to_pyg(random_batch(seed, (200, 250, 100 + seed)), SCHEMA)


def module(seed=0, fused=True):
    made = isthmus_pyg.GraphModule(MODEL, SCHEMA, seed=seed, fused=fused)
    with torch.no_grad():  # No ReLU is then near its kink, where rounding would change a gradient.
        for name, parameter in made.named_parameters():
            parameter += 8 * name.endswith("mlp.0.bias")
    return made


def gradient_of(net):
    return torch.cat([parameter.grad.ravel() for parameter in net.parameters()])


@cache
def expected(model_seed, data_seed):
    net = module(model_seed, fused=False).double()
    net(data(data_seed)).sum().backward()
    return gradient_of(net)


def two_forward_passes_before_a_backward():
    net = module()
    (net(data(0)).sum() + net(data(1)).sum()).backward()
    assert_close(gradient_of(net), expected(0, 0) + expected(0, 1))


def retained_graph_and_accumulation():
    net = module()
    loss = net(data(0)).sum()
    loss.backward(retain_graph=True)
    net(data(1)).sum().backward()
    loss.backward()
    assert_close(gradient_of(net), 2 * expected(0, 0) + expected(0, 1))


def two_models():
    nets = [module(0), module(1)]
    for loss in [net(data(0)).sum() for net in nets]:
        loss.backward()
    for seed, net in enumerate(nets):
        assert_close(gradient_of(net), expected(seed, 0))


def two_threads():
    together = threading.Barrier(2)

    def train(seed):
        net, batch = module(), data(seed)
        together.wait()
        for _ in range(5):
            net(batch).sum().backward()
        return gradient_of(net)

    with ThreadPoolExecutor(2) as pool:
        for seed, gradient in enumerate(pool.map(train, range(2))):
            assert_close(gradient, 5 * expected(0, seed))


def forked_workers():
    def collate(seed):
        net = module()
        net(data(seed)).sum().backward()
        return gradient_of(net)

    collate(0)  # The parent's threads are running when it forks.
    options = {"batch_size": None, "num_workers": 2, "multiprocessing_context": "fork", "timeout": 120}
    found = list(torch.utils.data.DataLoader(range(2), collate_fn=collate, **options))
    assert_close(torch.stack(found), torch.stack([expected(0, 0), expected(0, 1)]))


def any_thread_count():
    before = torch.get_num_threads()
    try:
        for threads in (1, 3, 7):
            torch.set_num_threads(threads)
            nets = [module(), module()]
            for net in nets:
                net(data(0)).sum().backward()
            assert_close(gradient_of(nets[0]), expected(0, 0))
            assert torch.equal(*map(gradient_of, nets))
    finally:
        torch.set_num_threads(before)


ALL = (
    two_forward_passes_before_a_backward,
    retained_graph_and_accumulation,
    two_models,
    two_threads,
    forked_workers,
    any_thread_count,
)

if __name__ == "__main__":
    import numba
    import numpy as np

    assert numba.njit(parallel=True)(lambda x: x.sum())(np.ones(100)) == 100
    for scenario in ALL:
        scenario()
    print(numba.threading_layer())
