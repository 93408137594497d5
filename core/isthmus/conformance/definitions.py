"""The operations again, as naive loops that share no code with `Ops` or the reference.

Every backend inherits core's composites, so only these can show that a composite itself is wrong.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray


def reduction(reduce: Callable[..., ndarray]) -> Callable[[ndarray, ndarray, int], ndarray]:
    def definition(x: ndarray, ids: ndarray, size: int) -> ndarray:
        out = np.zeros((size, *x.shape[1:]))
        for segment in set(ids):
            out[segment] = reduce(x[ids == segment], axis=0)
        return out

    return definition


def segment_count(x: ndarray, ids: ndarray, size: int) -> ndarray:
    return np.array([list(ids).count(segment) for segment in range(size)], float)


def segment_softmax(x: ndarray, ids: ndarray, size: int) -> ndarray:
    out = np.zeros_like(x)
    for row, segment in enumerate(ids):
        out[row] = 1 / np.exp(x[ids == segment] - x[row]).sum(0)
    return out


def gather(x: ndarray, ids: ndarray) -> ndarray:
    return np.array([x[index] for index in ids]).reshape(len(ids), *x.shape[1:])


def owners(counts: ndarray, total: int) -> ndarray:
    return np.array([index for index, count in enumerate(counts) for _ in range(count)], int)


def sddmm(q: ndarray, k: ndarray, senders: ndarray, receivers: ndarray) -> ndarray:
    out = np.zeros((len(senders), q.shape[1]))
    for edge, head in np.ndindex(out.shape):
        out[edge, head] = np.dot(q[receivers[edge], head], k[senders[edge], head])
    return out


def spmm(weights: ndarray | None, v: ndarray, senders: ndarray, receivers: ndarray, targets: int) -> ndarray:
    out = np.zeros((targets, *v.shape[1:]))
    for edge, head in np.ndindex(len(senders), v.shape[1]):
        out[receivers[edge], head] += v[senders[edge], head] * (1 if weights is None else weights[edge, head])
    return out


def sparse_attention(
    q: ndarray, k: ndarray, v: ndarray, bias: ndarray | None, senders: ndarray, receivers: ndarray
) -> ndarray:
    scores = sddmm(q, k, senders, receivers) / np.sqrt(q.shape[2]) + (0 if bias is None else bias)
    return spmm(segment_softmax(scores, receivers, len(q)), v, senders, receivers, len(q))


def additive_scores(
    q: ndarray, k: ndarray, attention: ndarray, terms: ndarray | None, senders: ndarray, receivers: ndarray
) -> ndarray:
    out = np.zeros((len(senders), q.shape[1]))
    for edge, (sender, receiver) in enumerate(zip(senders, receivers, strict=True)):
        total = q[receiver] + k[sender] + (0 if terms is None else terms[edge])
        out[edge] = (np.maximum(total, total / 4) * attention).sum(1)
    return out


def rectified_sum(v: ndarray, terms: ndarray, senders: ndarray, receivers: ndarray, targets: int) -> ndarray:
    out = np.zeros((targets, *v.shape[1:]))
    for edge, (sender, receiver) in enumerate(zip(senders, receivers, strict=True)):
        out[receiver] += relu(v[sender] + terms[edge])
    return out


def graph_attention(q: ndarray, k: ndarray, v: ndarray, ids: ndarray, mask: ndarray, size: int) -> ndarray:
    out = np.zeros_like(v)
    for row, head in np.ndindex(q.shape[:2]):
        if mask[row]:
            scores = k[ids == ids[row], head] @ q[row, head] / np.sqrt(q.shape[2])
            weights = np.exp(scores - scores.max())
            out[row, head] = weights @ v[ids == ids[row], head] / weights.sum()
    return out


def relu(x: ndarray) -> ndarray:
    return np.maximum(x, 0)


def sigmoid(x: ndarray) -> ndarray:
    return (1 + np.tanh(x / 2)) / 2


def softplus(x: ndarray) -> ndarray:
    return np.logaddexp(0, x)


def dropout(x: ndarray, keys: ndarray, rate: float, site: int) -> ndarray:
    def mix(word: int) -> int:
        word %= 2**32
        word = (word ^ word >> 16) * 0x21F0AAAD % 2**32
        word = (word ^ word >> 15) * 0x735A2D97 % 2**32
        return word ^ word >> 15

    out = x.reshape(len(x), -1).copy()
    for row, feature in np.ndindex(out.shape):
        kept = mix(mix(int(keys[row]) ^ site) + feature) % 2**24 >= round(rate * 2**24)
        out[row, feature] *= 1 / (1 - rate) if kept else 0
    return out.reshape(x.shape)


def layer_norm(x: ndarray, scale: ndarray, shift: ndarray) -> ndarray:
    return np.array([(row - row.mean()) / np.sqrt(row.var() + 1e-5) * scale + shift for row in x])


def linear(x: ndarray, weight: ndarray, bias: Any, residual: Any, rectify: bool) -> ndarray:
    out = np.zeros((len(x), weight.shape[1]))
    for row, column in np.ndindex(out.shape):
        out[row, column] = np.dot(x[row], weight[:, column])
    out = out + (0 if bias is None else bias) + (0 if residual is None else residual)
    return relu(out) if rectify else out


def one_hot(categories: ndarray, table: ndarray, vocabulary: tuple[int, ...]) -> ndarray:
    out = np.zeros((len(categories), len(table)))
    for row, column in np.ndindex(categories.shape):
        out[row, sum(vocabulary[:column]) + categories[row, column]] = 1
    return out


def embed(categories: ndarray, table: ndarray, vocabulary: tuple[int, ...]) -> ndarray:
    out = np.zeros((len(categories), table.shape[1]))
    for row, hot in enumerate(one_hot(categories, table, vocabulary)):
        out[row] = table[hot == 1].sum(0)
    return out


def batch_norm(
    x: ndarray,
    scale: ndarray,
    shift: ndarray,
    mean: ndarray,
    variance: ndarray,
    mask: ndarray,
    training: bool,
) -> dict[str, ndarray]:
    real, out = x[mask], np.zeros_like(x)
    if len(real):
        centre, spread = (real.mean(0), real.var(0)) if training else (mean, variance)
        out[mask] = (real - centre) / np.sqrt(spread + 1e-5) * scale + shift
    if training and len(real) > 1:
        mean, variance = 0.9 * mean + 0.1 * real.mean(0), 0.9 * variance + 0.1 * real.var(0, ddof=1)
    return {"result": out, "mean": mean, "variance": variance}
