"""Loops over the edges of one cloud's neighbourhood graph, sixteen channels at a time.

An edge's value is a sum of three terms (see ``fused.edges.Edges``), so it is cheaper to recompute
it wherever it is needed than to store it. ``terms`` holds the ``(M, k)`` indices, the neighbour
terms, the centre terms and the ``(3, C)`` offset weight. ``offsets`` is ``(3, M, k)``. Other arrays
are indexed as flat. Numba compiles away the branches of an argument that is None.

In the backward loops, ``d_x`` is the gradient with respect to ``x``.
"""

from typing import Any

from ..compilation import inline_kernel, kernel
from ..vector import LANES, load, maximum, multiply_add, reduce_sum, splat, store, where_less


@inline_kernel
def _accumulate(array: Any, start: int, vector: Any) -> None:
    store(array, start, load(array, start) + vector)


@inline_kernel
def _load_centre(terms: Any, i: int, c: int) -> Any:
    """Channels ``c`` to ``c + 15`` of what centre ``i``'s edges have in common, for registers."""
    _, _, of_centre, weight = terms
    width = of_centre.shape[1]
    x, y, z = load(weight, c), load(weight, width + c), load(weight, 2 * width + c)
    return load(of_centre, i * width + c), x, y, z


@inline_kernel
def _compute_edge(terms: Any, offsets: Any, centre: Any, i: int, j: int, c: int) -> Any:
    """The same channels of the edge to its ``j``-th neighbour."""
    indices, of_neighbour, _, _ = terms
    value = load(of_neighbour, indices[i, j] * of_neighbour.shape[1] + c) + centre[0]
    if offsets is not None:
        value = multiply_add(splat(offsets[0, i, j], of_neighbour), centre[1], value)
        value = multiply_add(splat(offsets[1, i, j], of_neighbour), centre[2], value)
        value = multiply_add(splat(offsets[2, i, j], of_neighbour), centre[3], value)
    return value


@inline_kernel
def _backpropagate_edge(
    d_edge: Any, terms: Any, offsets: Any, d_neighbours: Any, lane_sums: Any,
    centre: Any, d_centre: Any, i: int, j: int, c: int,
) -> Any:  # fmt: skip
    """The backward pass of :func:`_compute_edge`. It returns the updated ``d_centre``."""
    _accumulate(d_neighbours, terms[0][i, j] * d_neighbours.shape[1] + c, d_edge)
    d_term, x, y, z = d_centre
    if offsets is not None:
        x = multiply_add(splat(offsets[0, i, j], d_neighbours), d_edge, x)
        y = multiply_add(splat(offsets[1, i, j], d_neighbours), d_edge, y)
        z = multiply_add(splat(offsets[2, i, j], d_neighbours), d_edge, z)
    if lane_sums is not None:  # the offsets' gradient, not yet summed over the sixteen channels
        _accumulate(lane_sums, 3 * j * LANES, d_edge * centre[1])
        _accumulate(lane_sums, (3 * j + 1) * LANES, d_edge * centre[2])
        _accumulate(lane_sums, (3 * j + 2) * LANES, d_edge * centre[3])
    return d_term + d_edge, x, y, z


@inline_kernel
def _store_centre_gradient(d_centres: Any, d_weight: Any, d_centre: Any, i: int, c: int) -> None:
    width = d_centres.shape[1]
    store(d_centres, i * width + c, d_centre[0])
    _accumulate(d_weight, c, d_centre[1])
    _accumulate(d_weight, width + c, d_centre[2])
    _accumulate(d_weight, 2 * width + c, d_centre[3])


@inline_kernel
def _store_offset_gradient(d_offsets: Any, lane_sums: Any, i: int) -> None:
    """Reduce ``lane_sums`` into the gradient of centre ``i``'s offsets, and clear it."""
    if lane_sums is not None:
        for j in range(len(lane_sums)):
            for axis in range(3):
                d_offsets[axis, i, j] = reduce_sum(load(lane_sums, (3 * j + axis) * LANES))
                store(lane_sums, (3 * j + axis) * LANES, splat(0, lane_sums))


@kernel
def summarise(terms: Any, offsets: Any, signs: Any, sums: Any, extremes: Any, argmax: Any) -> None:
    """Sum the edges and their squares, and find each centre's largest ``signs * edge``."""
    (count, k), width = terms[0].shape, len(signs)
    zero, one = splat(0, signs), splat(1, signs)
    for i in range(count):
        for c in range(0, width, LANES):
            centre, sign = _load_centre(terms, i, c), load(signs, c)
            edge_sum = square_sum = best_index = index = zero
            best = _compute_edge(terms, offsets, centre, i, 0, c) * sign
            for j in range(k):
                edge = _compute_edge(terms, offsets, centre, i, j, c)
                edge_sum, square_sum = edge_sum + edge, multiply_add(edge, edge, square_sum)
                if extremes is not None:
                    best_index = where_less(best, edge * sign, index, best_index)
                    best, index = maximum(edge * sign, best), index + one
            _accumulate(sums, c, edge_sum)
            _accumulate(sums, width + c, square_sum)
            if extremes is not None:
                store(extremes, i * width + c, best * sign)
                store(argmax, i * width + c, best_index)


@kernel
def summarise_backward(
    terms: Any, offsets: Any, d_sums: Any, d_extremes: Any, argmax: Any,
    d_neighbours: Any, d_centres: Any, d_weight: Any, d_offsets: Any, lane_sums: Any,
) -> None:  # fmt: skip
    """Backpropagate through :func:`summarise`."""
    (count, k), width = terms[0].shape, d_sums.shape[1]
    zero, one = splat(0, d_sums), splat(1, d_sums)
    for i in range(count):
        for c in range(0, width, LANES):
            centre, d_centre = _load_centre(terms, i, c), (zero, zero, zero, zero)
            constant, slope = load(d_sums, c), load(d_sums, width + c) * splat(2, d_sums)
            countdown = d_extreme = zero
            if d_extremes is not None:
                countdown, d_extreme = load(argmax, i * width + c), load(d_extremes, i * width + c)
            for j in range(k):
                edge = _compute_edge(terms, offsets, centre, i, j, c)
                d_edge = multiply_add(slope, edge, constant)
                if d_extremes is not None:
                    d_edge += where_less(countdown * countdown, one, d_extreme, zero)
                    countdown = countdown - one
                d_centre = _backpropagate_edge(
                    d_edge, terms, offsets, d_neighbours, lane_sums, centre, d_centre, i, j, c
                )
            _store_centre_gradient(d_centres, d_weight, d_centre, i, c)
        _store_offset_gradient(d_offsets, lane_sums, i)


@kernel
def activate(terms: Any, offsets: Any, affine: Any, leak: float, output: Any) -> None:
    """Compute ``leaky_relu(affine[0] * edge + affine[1])`` for every edge."""
    (count, k), width = terms[0].shape, affine.shape[1]
    leaks = splat(leak, affine)
    for i in range(count):
        for c in range(0, width, LANES):
            centre = _load_centre(terms, i, c)
            scale, shift = load(affine, c), load(affine, width + c)
            for j in range(k):
                mapped = multiply_add(_compute_edge(terms, offsets, centre, i, j, c), scale, shift)
                store(output, (i * k + j) * width + c, maximum(mapped, mapped * leaks))


@kernel
def activate_backward(
    terms: Any, offsets: Any, affine: Any, leak: float, d_output: Any, d_affine: Any,
    d_neighbours: Any, d_centres: Any, d_weight: Any, d_offsets: Any, lane_sums: Any,
) -> None:  # fmt: skip
    """Backpropagate through :func:`activate`."""
    (count, k), width = terms[0].shape, affine.shape[1]
    zero, leaks = splat(0, affine), splat(leak, affine)
    for i in range(count):
        for c in range(0, width, LANES):
            centre, d_centre = _load_centre(terms, i, c), (zero, zero, zero, zero)
            scale, shift = load(affine, c), load(affine, width + c)
            d_scale = d_shift = zero
            for j in range(k):
                edge = _compute_edge(terms, offsets, centre, i, j, c)
                d_relu = load(d_output, (i * k + j) * width + c)
                d_norm = where_less(zero, multiply_add(edge, scale, shift), d_relu, d_relu * leaks)
                d_scale, d_shift = multiply_add(d_norm, edge, d_scale), d_shift + d_norm
                d_edge = d_norm * scale
                d_centre = _backpropagate_edge(
                    d_edge, terms, offsets, d_neighbours, lane_sums, centre, d_centre, i, j, c
                )
            _store_centre_gradient(d_centres, d_weight, d_centre, i, c)
            _accumulate(d_affine, c, d_scale)
            _accumulate(d_affine, width + c, d_shift)
        _store_offset_gradient(d_offsets, lane_sums, i)


@kernel
def sum_weighted(terms: Any, offsets: Any, weights: Any, output: Any) -> None:
    """Compute ``Σ_j weights[i, j] * edge``. Narrower weights repeat along the channels."""
    (count, k, period), width = weights.shape, output.shape[1]
    for i in range(count):
        lane = 0
        for c in range(0, width, LANES):
            centre, result = _load_centre(terms, i, c), splat(0, output)
            for j in range(k):
                edge = _compute_edge(terms, offsets, centre, i, j, c)
                result = multiply_add(load(weights, (i * k + j) * period + lane), edge, result)
            store(output, i * width + c, result)
            lane = lane + LANES if lane + LANES < period else 0


@kernel
def sum_weighted_backward(
    terms: Any, offsets: Any, weights: Any, d_output: Any, d_weights: Any,
    d_neighbours: Any, d_centres: Any, d_weight: Any, d_offsets: Any, lane_sums: Any,
) -> None:  # fmt: skip
    """Backpropagate through :func:`sum_weighted`."""
    (count, k, period), width = weights.shape, d_output.shape[1]
    zero = splat(0, d_output)
    for i in range(count):
        lane = 0
        for c in range(0, width, LANES):
            centre, d_centre = _load_centre(terms, i, c), (zero, zero, zero, zero)
            d_sum = load(d_output, i * width + c)
            for j in range(k):
                index = (i * k + j) * period + lane
                if d_weights is not None:
                    edge = _compute_edge(terms, offsets, centre, i, j, c)
                    _accumulate(d_weights, index, d_sum * edge)
                d_edge = d_sum * load(weights, index)
                d_centre = _backpropagate_edge(
                    d_edge, terms, offsets, d_neighbours, lane_sums, centre, d_centre, i, j, c
                )
            _store_centre_gradient(d_centres, d_weight, d_centre, i, c)
            lane = lane + LANES if lane + LANES < period else 0
        _store_offset_gradient(d_offsets, lane_sums, i)
