"""What the native modules share. PyG and Jraph hold one matrix for each of nodes, edges and graphs."""

import numpy as np

from isthmus.errors import IsthmusError
from isthmus.graph import Array, Features, make_graph
from isthmus.model import MissingKeysError, Model
from isthmus.ops import Ops
from isthmus.reference import ReferenceOps
from isthmus.schema import FeatureSpec, Schema


def as_matrix(features: Features, spec: FeatureSpec) -> np.ndarray | None:
    """Integers for categories alone, and None for nothing. Else the values, then any categories one-hot."""
    categories, values = features
    if not spec.width:
        return categories if spec.vocabulary else None
    if not spec.vocabulary:
        return values
    return np.concatenate([values, ReferenceOps().one_hot(categories, spec.vocabulary, values)], 1)


def as_features(
    ops: Ops, matrix: Array | None, spec: FeatureSpec | None, mask: Array, like: Array, what: str
) -> Features:
    """The inverse of `as_matrix`, in any array library. It also reads categories that are all one-hot.

    `mask` marks the real rows, and values get the dtype of `like`. With no `spec`, the dtype decides.
    """
    nothing = ops.cast(mask[:, None][:, :0], like)
    if matrix is None or (spec is not None and not spec.dense_width):
        return Features(nothing > 0, nothing)
    matrix = matrix[:, None] if len(matrix.shape) == 1 else matrix
    if len(matrix.shape) != 2 or matrix.shape[0] != mask.shape[0]:
        raise IsthmusError(f"{what} must be a matrix of {mask.shape[0]} rows, not {tuple(matrix.shape)}")
    if spec is None:
        real = "float" in str(matrix.dtype)
        return Features(nothing > 0, ops.cast(matrix, like)) if real else Features(matrix, nothing)
    if "int" in str(matrix.dtype) and not spec.width and matrix.shape[1] == len(spec.vocabulary):
        return Features(matrix, nothing)
    if matrix.shape[1] != spec.dense_width:
        raise IsthmusError(
            f"{what} has {matrix.shape[1]} columns of {matrix.dtype}, but the model expects {spec.width} "
            f"continuous and {len(spec.vocabulary)} integer ones, or {spec.dense_width} with those one-hot"
        )
    columns, start = [], spec.width
    for size in spec.vocabulary:
        block = matrix[:, start : start + size]
        one_hot = ((block == 1).sum(1) == 1) & ((block != 0).sum(1) == 1)
        # A row that isn't one-hot becomes a category out of range, which is an error under `jit` too.
        columns.append(ops.where(one_hot | ~mask, block.argmax(1), -1)[:, None])
        start += size
    return Features(
        ops.concat(columns, 1) if columns else nothing > 0, ops.cast(matrix[:, : spec.width], like)
    )


def needs_keys(model: Model, schema: Schema) -> bool:
    """Whether training drops anything out. A model branches on no value, so one tiny graph shows it."""

    def zeros(spec: FeatureSpec) -> Features:
        return Features(np.zeros((1, len(spec.vocabulary)), int), np.zeros((1, spec.width)))

    encoding = model.encoding()
    batch = make_graph(
        1,
        [0],
        [0],
        nodes=zeros(schema.nodes),
        edges=zeros(schema.edges),
        globals=zeros(schema.globals),
        encoding=np.zeros((1, encoding.size if encoding else 0)),
        fingerprint=np.zeros(model.fingerprint()),
    )
    weights = {name: np.zeros(param.shape, np.float32) for name, param in model.parameters(schema).items()}
    try:
        with np.errstate(all="ignore"):
            model.apply(ReferenceOps(), schema, weights, batch, training=True)
    except MissingKeysError:
        return True
    return False


def to_batch_dtypes(array: np.ndarray) -> np.ndarray:
    """An array from another library in the dtype that a `GraphBatch` uses for its kind."""
    if array.dtype.kind == "f":
        return array.astype(np.float32)
    if array.dtype.kind == "b" and array.ndim == 1:
        return array
    # Clipping keeps an index that is too large out of range, where wrapping around might not.
    return array.astype(np.int64).clip(-1, np.iinfo(np.int32).max).astype(np.int32)
