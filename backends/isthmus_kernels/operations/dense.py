"""Operations on rows: linear maps, embeddings, activations and norms."""

from itertools import accumulate
from math import prod

from isthmus import noise
from isthmus.ops import Affine, Dropout, Embedding, Linear, Norm, Statistics
from isthmus_kernels.cpu import dense, elementwise
from isthmus_kernels.cpu import norm as norms
from isthmus_kernels.cpu import segments as segmented
from isthmus_kernels.plan import Shares
from isthmus_kernels.tape import Tape, Value, is_wide, number, operation, require, require_floats

LARGEST_WEIGHT = 1 << 17
"""Elements. A larger matrix outgrows the cache that our product counts on, and BLAS is then faster."""


class DenseOperations(Tape):
    @operation
    def relu(self, x: Value) -> Value:
        require_floats(x)
        y = self.combine(x, gate=x)
        self.rectified.add(y.buffer)
        return self.differentiable(y, lambda dy: self.contribute(x, dy), x)

    @operation
    def sigmoid(self, x: Value) -> Value:
        require_floats(x)

        def run(dy: Value | None) -> Value:
            return self.map_rows(elementwise.sigmoid, x, dy)

        return self.differentiable(run(None), lambda dy: self.contribute(x, run(dy)), x)

    @operation
    def dropout(self, x: Value, dropout: Dropout | None) -> Value:
        if dropout is None:
            return x
        keys, rate, site = dropout
        require_floats(x)
        require(keys.buffer.dtype == "int32" and keys.shape == (x.rows,))
        constants = site, noise.threshold(rate), number(noise.gain(rate))

        def run(given: Value) -> Value:
            return self.map_rows(elementwise.dropout, given, keys, after=constants)

        return self.differentiable(run(x), lambda dy: self.contribute(x, run(dy)), x)

    @operation
    def layer_norm(self, x: Value, affine: Affine) -> Value:
        rows, width = x.rows, x.width
        require_floats(x, rows, width)
        require(width > 0)
        for vector in affine:
            require_floats(vector, width)
        unit, inverses = self.new(rows, width), self.new(rows)
        self.call(elementwise.standardize, rows, x, unit, inverses, width)

        def backward(dy: Value) -> None:
            dunit = self.map_rows(elementwise.scale_columns, dy, affine.scale, None)
            self.contribute(x, self.map_rows(elementwise.standardize_gradient, unit, dunit, inverses))
            self.sum_into(affine.scale, dense.bias_gradient, rows, (self.product(dy, unit),), width)
            self.sum_into(affine.shift, dense.bias_gradient, rows, (dy,), width)

        return self.differentiable(
            self.map_rows(elementwise.scale_columns, unit, *affine), backward, x, *affine
        )

    @operation
    def linear(self, x: Value, layer: Linear, residual: Value | None = None, relu: bool = False) -> Value:
        weight, bias = layer
        require_floats(weight)
        inputs, outputs = weight.shape[0], weight.width
        require(len(weight.shape) == 2 and isinstance(inputs, int) and inputs * outputs <= LARGEST_WEIGHT)
        require_floats(x, x.rows, inputs)
        for term, shape in ((bias, (outputs,)), (residual, (x.rows, outputs))):
            if term is not None:
                require_floats(term, *shape)
        y = self.new(x.rows, outputs)
        self.call(dense.linear, x.rows, x, weight, bias, residual, None, y, inputs, outputs, relu)
        if relu:
            self.rectified.add(y.buffer)

        def backward(dy: Value) -> None:
            self.contribute(residual, dy)
            self.sum_into(weight, dense.weight_gradient, x.rows, (x, dy), inputs, outputs)
            self.sum_into(bias, dense.bias_gradient, x.rows, (dy,), outputs)
            # The product also adds the gradient that `x` already has, and undoes a ReLU that made `x`.
            flipped, dx = self.new(outputs, inputs), self.new(*x.shape)
            gate = x if x.buffer in self.rectified else None
            self.call(dense.transpose, None, weight, flipped, inputs, outputs)
            self.call(
                dense.linear, x.rows, dy, flipped, None, self.gradient(x), gate, dx, outputs, inputs, False
            )
            self.replace_gradient(x, dx, gated=gate is not None)

        return self.differentiable(y, backward, x, weight, bias, residual)

    @operation
    def embed(self, categories: Value, embedding: Embedding) -> Value:
        table, vocabulary = embedding
        require_floats(table, sum(vocabulary), table.width)
        require(categories.shape[1:] == (len(vocabulary),) and prod(table.shape) <= LARGEST_WEIGHT)
        layout = (
            tuple(accumulate(vocabulary, initial=0)),
            len(vocabulary),
            table.width,
            is_wide(categories),
        )
        y = self.new(categories.rows, table.width)
        self.call(segmented.embed, y.rows, categories, table, y, *layout)
        return self.differentiable(
            y,
            lambda dy: self.sum_into(table, segmented.embed_gradient, y.rows, (categories, dy), *layout),
            table,
        )

    @operation
    def batch_norm(self, x: Value, norm: Norm, mask: Value, training: bool) -> tuple[Value, Statistics]:
        rows, width, tasks = x.rows, x.width, Shares(x.rows)
        require_floats(x, rows, width)
        require(mask.buffer.dtype == "bool" and mask.shape == (rows,))
        for vector in (norm.scale, norm.shift, *norm.running):
            require_floats(vector, width)

        def moments(dy: Value | None, terms: Value | None) -> Value:
            shares = self.new(tasks, norms.SUMS, width, dtype="float64")
            self.call(norms.moments, rows, x, dy, terms, mask, shares, width)
            return shares

        def affine(dy: Value | None, terms: Value) -> Value:
            y = self.new(rows, width)
            self.call(norms.affine, rows, x, dy, terms, mask, y, width)
            return y

        shares, terms = moments(None, None) if training else None, self.new(norms.TERMS, width)
        running = Statistics(self.new(width), self.new(width))
        given = (norm.scale, norm.shift, *norm.running)
        self.call(norms.forward_terms, None, shares, *given, terms, *running, tasks, width)

        def backward(dy: Value) -> None:
            back, dscale, dshift = self.new(norms.TERMS, width), self.new(width), self.new(width)
            self.call(
                norms.backward_terms,
                None,
                moments(dy, terms),
                terms,
                back,
                dscale,
                dshift,
                tasks,
                width,
                training,
            )
            for target, gradient in ((x, affine(dy, back)), (norm.scale, dscale), (norm.shift, dshift)):
                self.contribute(target, gradient)

        y = self.differentiable(affine(None, terms), backward, x, norm.scale, norm.shift)
        return y, running if training else norm.running
