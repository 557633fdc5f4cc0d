"""A test of whether a table with an empty or zero diagonal holds similarities."""

import re
import warnings

import numpy as np

_SAMPLE_SIZE = 300
_KEYWORD = re.compile(r"(?i)(?<!dis)(?<!dis[-_ ])similarit|affinit|correlation|confusion")
_HINT = (
    "Pass similarities=True (--similarities) to convert them, or similarities=False "
    "(--no-similarities) if they are distances."
)


def check_not_similarities(pairs: np.ndarray, values: np.ndarray, name: str, heading: str) -> None:
    """Raise if ``values`` are evidently similarities, and warn if they probably are.

    Args:
        pairs: ``(E, 2)`` indices of distinct items.
        values: ``(E,)`` finite, non-negative values.
        name: The file's name, for the warning.
        heading: The text of the file's first rows, which may say what the values are.
    """
    values = values / (values.max() or 1)
    size = min(pairs.max() + 1, _SAMPLE_SIZE)
    matrix, in_sample = np.full((size, size), np.nan), (pairs < size).all(axis=1)
    if not in_sample.any():
        return
    rows, columns = pairs[in_sample].T
    matrix[rows, columns] = matrix[columns, rows] = values[in_sample]
    score = compute_similarity_score(matrix)
    misfit, negative_fraction = _measure_spectrum(matrix)
    reversed_misfit = min(_measure_spectrum(1 + gap - matrix)[0] for gap in (values.min(), 0.1))
    # Euclidean distances are valid whatever their score, so they get at most a warning.
    is_euclidean = negative_fraction < 0.005
    if not is_euclidean and score > (2 if reversed_misfit < misfit / 2 else 4):
        raise ValueError(f"its values look like similarities: their reversal fits better. {_HINT}")
    # A few items cannot reach a significant score, so there the fit of a plane decides.
    is_dense = size > 3 and np.isnan(matrix).sum() < size + 0.2 * size**2
    fits_reversed = is_dense and reversed_misfit < misfit * (0.7 if is_euclidean else 1)
    min_score = -1.5 if fits_reversed else 0.5 if negative_fraction > 0.1 else 1.5
    is_named = _KEYWORD.search(text := f"{name} {heading}") and "dist" not in text.lower()
    if is_named or (misfit > 0.05 and score > min_score):
        warnings.warn(f"{name}: its values may be similarities. {_HINT}", stacklevel=4)


def _measure_spectrum(matrix: np.ndarray) -> tuple[float, float]:
    """Return the fractions of classical MDS's spectrum that lie outside a plane, and below zero."""
    squares = np.nan_to_num(matrix, nan=np.nanmean(matrix)) ** 2
    np.fill_diagonal(squares, 0)
    squares -= squares.mean(axis=0)
    eigenvalues = np.linalg.eigvalsh(squares.mean(axis=1, keepdims=True) - squares)
    fractions = eigenvalues / (np.abs(eigenvalues).sum() or 1)
    return np.abs(fractions[:-2]).sum(), -fractions[fractions < 0].sum()


def compute_similarity_score(matrix: np.ndarray) -> float:
    """Return a z-score that is negative for distances, positive for similarities, 0 for noise.

    Two items near a third are near each other. So in a double-centred distance matrix, the
    product of the three sides of a triangle is negative on average, in any dimension. Reversing
    the order of the values reverses that sign. Ranks make the score independent of their scale.

    Args:
        matrix: ``(N, N)`` symmetric values, with NaN on the diagonal and for missing entries.
    """
    is_known = ~np.isnan(matrix)
    ordered = np.sort(matrix[is_known])
    ranks = ordered.searchsorted(matrix, "left") + ordered.searchsorted(matrix, "right")
    residuals = ranks * is_known
    for _ in range(20):  # with missing entries, double centring converges iteratively
        means = residuals.sum(axis=1) / is_known.sum(axis=1).clip(min=1)
        residuals = (residuals - (means + means[:, None]) / 2) * is_known
    squares = residuals**2
    variance = 6 * np.sum(squares @ squares * squares)  # the sums count each triangle 6 times
    return np.sum(residuals @ residuals * residuals) / np.sqrt(variance + 1)
