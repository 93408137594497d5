"""Seeded random graphs, and a comparison, that several test folders share."""

import numpy as np

from isthmus import Features, FeatureSpec, Schema, make_graph
from isthmus.graph import batch

SCHEMA = Schema(
    nodes=FeatureSpec((5, 3), 2), edges=FeatureSpec((4,)), globals=FeatureSpec(width=2), outputs=3
)


def random_graph(rng, nodes, schema=SCHEMA, encoding=8):
    def features(spec, rows):
        categories = rng.integers(0, np.array(spec.vocabulary, int), (rows, len(spec.vocabulary)))
        return Features(categories, rng.normal(size=(rows, spec.width)))

    edges = int(rng.integers(0, 3 * nodes + 1))
    return make_graph(
        nodes,
        *rng.integers(0, max(nodes, 1), (2, edges)),
        nodes=features(schema.nodes, nodes),
        edges=features(schema.edges, edges),
        globals=features(schema.globals, 1),
        encoding=rng.normal(size=(nodes, encoding)),
    )


def random_batch(seed=0, sizes=(4, 1, 9, 17), schema=SCHEMA):
    rng = np.random.default_rng(seed)
    return batch([random_graph(rng, nodes, schema) for nodes in sizes])


def assert_close(found, wanted, scale=None, name=""):
    """Equal to float32 rounding, which is relative to the largest value in play."""
    found, wanted = (np.asarray(x.detach() if hasattr(x, "detach") else x) for x in (found, wanted))
    scale = np.abs(wanted).max(initial=0) if scale is None else scale
    assert found.shape == wanted.shape
    np.testing.assert_allclose(found, wanted, rtol=0, atol=2e-5 * scale, equal_nan=False, err_msg=name)
