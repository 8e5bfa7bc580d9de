"""The reason for each of scikit-learn's tests that does not pass. The manual's tables come from here."""

from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import sklearn


class SuiteCase(NamedTuple):
    """One parametrization of a test function."""

    file_name: str
    function_name: str
    parameter_id: str


class Reason(NamedTuple):
    """`patterns` are file names, function names, or `function[glob of the parameter id]`.

    The traceback of an expected failure must match the regular expression `error`. Without `error`, the tests
    do not apply to nearkin, and are not run.
    """

    text: str
    patterns: str
    error: str | None = None

    def find_pattern(self, case: SuiteCase) -> str | None:
        for pattern in self.patterns.split():
            name, _, parameter_glob = pattern.removesuffix("]").partition("[")
            if name in (case.file_name, case.function_name) and fnmatchcase(
                case.parameter_id, parameter_glob or "*"
            ):
                return pattern
        return None


# The first reason that matches a case applies.
REASONS = [
    Reason(
        "nearkin has no kernel density, two-point correlation, NCA or nearest centroid",
        """test_kde.py test_nca.py test_nearest_centroid.py test_kernel_density test_gaussian_kde
        test_kernel_density_numerical_consistency test_neighbor_tree_two_point
        test_two_point_correlation_numerical_consistency""",
    ),
    Reason(
        "They test scikit-learn's internals, and no estimator or search",
        """test_quad_tree.py test_is_sorted_by_data test_sort_graph_by_row_values
        test_sort_graph_by_row_values_copy test_sort_graph_by_row_values_warning
        test_sort_graph_by_row_values_bad_sparse_format test_valid_metrics_has_no_duplicate
        test_neighbors_heap test_node_heap test_simultaneous_sort test_KDTree_is_KDTree64_subclass
        test_BallTree_is_BallTree64_subclass""",
    ),
    Reason(
        "They inspect parameters or tags, and call no method of nearkin",
        """test_novelty_true_common_tests[*_set_params] test_novelty_true_common_tests[*_params_invariance]
        test_novelty_true_common_tests[*_cloneable] test_novelty_true_common_tests[*_repr]
        test_novelty_true_common_tests[*_tags_renamed] test_novelty_true_common_tests[*_mixin_order]
        test_novelty_true_common_tests[*_set_in_init] test_novelty_true_common_tests[*_n_iter]
        test_novelty_true_common_tests[*_contamination] test_novelty_true_common_tests[*_constructible]
        test_novelty_true_common_tests[*_tag_types] test_knn_tags[nan-True]""",
    ),
    Reason(
        "scikit-learn skips them itself",
        """test_neigh_predictions_algorithm_agnosticity[*Classifier-*DM_*]
        test_neigh_predictions_algorithm_agnosticity[Radius*DM_*] test_radius_neighbors_sort_results[*DM_*]
        test_novelty_true_common_tests[*check_array_api*]""",
    ),
    Reason(
        "They expect an error where nearkin gives a result: a tree for any `p` or metric, sorted rows "
        "without distances, every method of an outlier detector, and infinity or NaN in an imputer's "
        "input",
        """test_neighbors_minkowski_semimetric_algo_error test_neighbors_metrics[*canberra]
        test_neighbors_metrics[*haversine] test_neighbors_metrics[*mahalanobis]
        test_neighbors_metrics[*seuclidean] test_neighbors_metrics[*minkowski]
        test_radius_neighbors_sort_results[*euclidean*] test_novelty_errors test_hasattr_prediction
        test_knn_imputer_default_with_invalid_input test_knn_tags[-1-False]""",
        r"DID NOT RAISE|assert not hasattr|allow_nan == allow_nan",
    ),
    Reason(
        "They expect a Python warning. nearkin logs its warnings, and has no cause for some of these",
        """test_radius_neighbors_classifier_outlier_labeling test_radius_neighbors_regressor
        test_neighbors_minkowski_semimetric_algo_warn test_metric_params_interface test_n_neighbors_attribute
        test_lof_duplicate_samples test_stats_deprecated""",
        "DID NOT WARN",
    ),
    Reason(
        "nearkin rejects the input too, but with another message or exception class, or only at the first "
        "search",
        """test_neighbors_validate_parameters test_nearest_neighbors_validate_params
        test_kneighbors_regressor_sparse test_KNeighborsClassifier_raise_on_all_zero_weights
        test_lof_error_n_neighbors_too_large test_array_object_type test_bad_pyfunc_metric""",
        r"Regex pattern did not match|got format 'bsr'|DID NOT RAISE.*TypeError",
    ),
    Reason(
        "The graph functions are methods here, and `query_radius` is `Index.within`, which returns "
        "distances first",
        """test_kneighbors_graph test_kneighbors_graph_sparse test_radius_neighbors_graph
        test_radius_neighbors_graph_sparse test_non_euclidean_kneighbors test_include_self_neighbors_graph
        test_radius_neighbors_sort_results[*precomputed] test_neighbor_tree_query_radius
        test_neighbor_tree_query_radius_distance test_thread_safety""",
        r"nearkin has no \w+_graph|no attribute 'query_radius'",
    ),
    Reason(
        "They pass a scikit-learn `DistanceMetric`, tree or fitted estimator. Pass the metric's name, or "
        "the rows",
        """test_unsupervised_kneighbors[*DM_*] test_neigh_predictions_algorithm_agnosticity[*DM_*]
        test_neighbors_metrics[*DM_*] test_valid_brute_metric_for_auto_algorithm[*DM_*]
        test_unsupervised_inputs""",
        "There is no metric '<sklearn|but got NearestNeighbors",
    ),
    Reason(
        "Distances are float64, also for float32 rows",
        "test_kd_tree_numerical_consistency test_ball_tree_numerical_consistency",
        r"assert dist_32\.dtype == np\.float32",
    ),
    Reason(
        "They read private attributes, or scikit-learn's class name in the feature names",
        "test_auto_algorithm test_lof test_lof_precomputed test_graph_feature_names_out",
        r"has no attribute '_|neighborstransformer0",
    ),
    Reason(
        "Rows within a radius come nearest first, and not in row order",
        "test_k_and_radius_neighbors_train_is_not_query test_k_and_radius_neighbors_duplicates",
        r"check_object_arrays\(dist",
    ),
    Reason(
        "nearkin rejects a Mahalanobis matrix that is not positive semi-definite, and `weights` that "
        "return None",
        """test_kneighbors_brute_backend[*mahalanobis] test_radius_neighbors_brute_backend[*mahalanobis]
        test_knn_imputer_weight_uniform""",
        "must be positive semi-definite|function must return a number",
    ),
    Reason("Haversine takes degrees and gives kilometers", "test_query_haversine", "not almost equal"),
    Reason(
        "A fitted row is not its own neighbor when it is scored again",
        "test_lof_values",
        r"score_samples\(\[\[1\.0, 1\.0\]\]\)",
    ),
]


def find_reason(case: SuiteCase) -> Reason | None:
    """Return why `case` does not pass, or None if it must."""
    return next((reason for reason in REASONS if reason.find_pattern(case)), None)


def find_unused_patterns(cases: Sequence[SuiteCase]) -> list[str]:
    used_patterns = {reason.find_pattern(case) for case in cases if (reason := find_reason(case))}
    return [
        pattern for reason in REASONS for pattern in reason.patterns.split() if pattern not in used_patterns
    ]


def format_outcomes(cases: Sequence[SuiteCase]) -> str:
    """Return the totals and the tables of docs/scikit-learn.md."""
    reasons = [find_reason(case) for case in cases]
    counts = Counter(reasons)
    applicable = [
        (case[:2], reason) for case, reason in zip(cases, reasons, strict=True) if not reason or reason.error
    ]
    functions, failed_functions = (
        {name for name, _ in applicable},
        {name for name, reason in applicable if reason},
    )
    pass_count = counts[None]
    lines = [
        f"scikit-learn {sklearn.__version__} has {len(cases):,} such test cases, of which "
        f"{len(applicable):,} apply to nearkin.",
        f"**{pass_count:,} pass: {pass_count / len(applicable):.0%} of those that apply,** and "
        f"{pass_count / len(cases):.0%} of all.",
        f"Of the {len(functions)} test functions that apply, {len(functions - failed_functions)} pass in "
        "every case. A function in the tables may pass in its other cases.",
    ]
    for heading, is_failure in (("Why they fail", True), ("Why they do not apply", False)):
        lines += ["", f"| {heading} | Cases | Tests |", "|---|--:|---|"]
        for reason in REASONS:
            if bool(reason.error) == is_failure:
                names = dict.fromkeys(pattern.partition("[")[0] for pattern in reason.patterns.split())
                lines.append(
                    f"| {reason.text} | {counts[reason]} | {', '.join(f'`{name}`' for name in names)} |"
                )
    return "\n".join(lines)
