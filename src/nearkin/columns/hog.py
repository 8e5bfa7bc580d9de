"""Histograms of oriented gradients (Dalal and Triggs, 2005), vectorized over a stack of small images.

`skimage.feature.hog` gives the same features to within rounding, which a test checks. It is not called
here, because scikit-image is not a required dependency, because it takes one image at a time, and because
saved models hold these exact bytes, with which the features of new queries must agree.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_ORIENTATION_COUNT = 9
_CELLS_PER_SIDE = 7
_MAX_BLOCK_VALUE = 0.2
_PIXELS_PER_BATCH = 1 << 18


def compute_hog_features(images: np.ndarray) -> np.ndarray:
    """Return a row of uint8 features for each image of a (count, height, width, channels) array."""
    batch_size = max(1, _PIXELS_PER_BATCH // images[0, :, :, 0].size)
    cell_size = max(2, min(images.shape[1:3]) // _CELLS_PER_SIDE)
    features = []
    for start in range(0, len(images), batch_size):
        grayscale = images[start : start + batch_size].mean(axis=3, dtype=np.float32)
        features.append(_normalize_blocks(_compute_histograms(grayscale, cell_size)))
    return np.concatenate(features)


def _compute_histograms(grayscale: np.ndarray, cell_size: int) -> np.ndarray:
    """Sum the gradient magnitudes by orientation, in each square cell of side `cell_size`."""
    gradient_y, gradient_x = np.zeros_like(grayscale), np.zeros_like(grayscale)
    gradient_y[:, 1:-1] = grayscale[:, 2:] - grayscale[:, :-2]
    gradient_x[:, :, 1:-1] = grayscale[:, :, 2:] - grayscale[:, :, :-2]
    grid_shape = (len(grayscale), grayscale.shape[1] // cell_size, grayscale.shape[2] // cell_size)
    crop = np.s_[:, : grid_shape[1] * cell_size, : grid_shape[2] * cell_size]
    gradient_y, gradient_x = gradient_y[crop], gradient_x[crop]
    # The offset makes the angles positive, and moves one on a bin edge into the upper bin despite rounding.
    offset = np.float32(_ORIENTATION_COUNT + 1e-4)
    orientations = np.arctan2(gradient_y, gradient_x) * np.float32(_ORIENTATION_COUNT / np.pi) + offset
    cell_count = int(np.prod(grid_shape))
    cell_indices = np.arange(cell_count).reshape(grid_shape).repeat(cell_size, 1).repeat(cell_size, 2)
    bins = cell_indices * _ORIENTATION_COUNT + orientations.astype(np.uint8) % _ORIENTATION_COUNT
    magnitudes = np.sqrt(gradient_y * gradient_y + gradient_x * gradient_x)
    histograms = np.bincount(bins.ravel(), magnitudes.ravel(), cell_count * _ORIENTATION_COUNT)
    return histograms.astype(np.float32).reshape(*grid_shape, _ORIENTATION_COUNT)


def _normalize_blocks(histograms: np.ndarray) -> np.ndarray:
    """Apply L2-Hys to each block of 2 x 2 cells, to cancel contrast: normalize, clip, and normalize."""
    blocks = sliding_window_view(histograms, (2, 2), axis=(1, 2)).transpose(0, 1, 2, 4, 5, 3)
    blocks = _normalize_l2(blocks.reshape(len(histograms), -1, 4 * _ORIENTATION_COUNT))
    blocks = _normalize_l2(np.minimum(blocks, _MAX_BLOCK_VALUE))
    return np.rint(255 * blocks).astype(np.uint8).reshape(len(histograms), -1)


def _normalize_l2(blocks: np.ndarray) -> np.ndarray:
    return blocks / np.sqrt(np.einsum("ijk,ijk->ij", blocks, blocks) + np.float32(1e-10))[:, :, None]
