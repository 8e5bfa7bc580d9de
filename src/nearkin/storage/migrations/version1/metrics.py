"""Version-1 migrations: metrics and their encoded items."""

from nearkin.storage.migrations.migration import Migration

MIGRATIONS: dict[str, Migration] = {
    "distances.angular.Correlation": Migration("correlation"),
    "distances.angular.Cosine": Migration("cosine"),
    "distances.angular.Dot": Migration("dot"),
    "distances.blend.Blend": Migration("composite_metric", {"hole_gaps": "missing_distances"}),
    "distances.blend.Bundle": Migration("composite_items", {"holes": "missing_mask"}),
    "distances.gower.Gower": Migration("gower"),
    "distances.graphs.KHop": Migration("khop"),
    "distances.mapped.Haversine": Migration("haversine"),
    "distances.mapped.Mahalanobis": Migration("mahalanobis", {"centre": "center", "unit": "column_scales"}),
    "distances.minkowski.Chebyshev": Migration("chebyshev"),
    "distances.minkowski.Euclidean": Migration("euclidean"),
    "distances.minkowski.Manhattan": Migration("manhattan"),
    "distances.minkowski.Minkowski": Migration("minkowski"),
    "distances.runs.Runs": Migration("ragged_array", {"starts": "offsets"}),
    "distances.series.DTW": Migration("dtw", {"channels": "channel_count", "unit": "value_scale"}),
    "distances.shares.Canberra": Migration("canberra"),
    "distances.shares.Hamming": Migration("hamming"),
    "distances.shares.Jaccard": Migration("jaccard"),
    "distances.shares.Mismatches": Migration("mismatches"),
    "distances.sparse.OnSets": Migration("set_metric"),
    "distances.sparse.OnSparse": Migration("sparse_metric", {"width": "column_count", "unit": "value_scale"}),
    "distances.spectrum.Spectrum": Migration("spectrum"),
    "distances.strings.Levenshtein": Migration("levenshtein"),
    "distances.strings.StringHamming": Migration("string_hamming"),
    "distances.strings.StringMismatches": Migration("string_mismatches"),
    "distances.text.TfIdf": Migration("tfidf", {"keys": "term_keys", "rarities": "idf_weights"}),
}
