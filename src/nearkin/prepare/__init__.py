"""Inspect and transform a table before anything is learned from it.

    steps/          Fitted transformers, such as `Scale` and `PCA`, and chains of them
    profiling/      `nearkin.profile`: statistics, associations, target leakage and nearness
    sampling.py     `sample`: rows of a table, a stream or a file
    spectral.py     `spectral_coordinates`: the nodes of one network as points
    conversion.py   Steps applied to a whole file, for `nearkin convert` and `nearkin reduce`

`scaling.py` and `column_distances.py` hold the numerical code that these share. Steps preserve the rows, so
`clean`, `sample` and `spectral_coordinates`, which change them, are functions.
"""

lazy from nearkin.prepare.sampling import sample
lazy from nearkin.prepare.spectral import spectral_coordinates
lazy from nearkin.prepare.steps.base import Step
lazy from nearkin.prepare.steps.coordinates import Coordinates
lazy from nearkin.prepare.steps.correction import Clean, clean
lazy from nearkin.prepare.steps.counting import Neighborhoods, Spectra, Terms
lazy from nearkin.prepare.steps.decomposition import LSA, PCA, SVD
lazy from nearkin.prepare.steps.scalar import Bins, OneHot, Scale
lazy from nearkin.prepare.steps.selection import Select
lazy from nearkin.prepare.steps.series import SAX, Fourier, Wavelets

__all__ = [
    "LSA",
    "PCA",
    "SAX",
    "SVD",
    "Bins",
    "Clean",
    "Coordinates",
    "Fourier",
    "Neighborhoods",
    "OneHot",
    "Scale",
    "Select",
    "Spectra",
    "Step",
    "Terms",
    "Wavelets",
    "clean",
    "sample",
    "spectral_coordinates",
]
