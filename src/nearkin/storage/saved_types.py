"""Every built-in class that a file can hold: its tag, its location and its saved fields.

The tags and fields are the file format, and changing them after a release needs a migration. A location is
not written to the file, and is imported only when a file needs it.
"""

from typing import NamedTuple


class SavedType(NamedTuple):
    location: str  # "module:Class"
    fields: tuple[str, ...]


def declare_type(location: str, field_names: str) -> SavedType:
    return SavedType(location, tuple(field_names.split()))


# Every step saves these and its own parameters. The last four are None if it is not fitted.
_STEP_FIELDS = "on columns schema fitted_state output_names origins "

SAVED_TYPES = {
    # Metrics and their encoded items
    "braycurtis": declare_type("nearkin.distances.bray_curtis:BrayCurtis", ""),
    "canberra": declare_type("nearkin.distances.canberra:Canberra", ""),
    "chebyshev": declare_type("nearkin.distances.minkowski:Chebyshev", "weights nominal"),
    "composite_items": declare_type("nearkin.distances.composite:CompositeItems", "parts missing_mask"),
    "composite_metric": declare_type(
        "nearkin.distances.composite:CompositeMetric", "metrics weights missing_distances"
    ),
    "correlation": declare_type("nearkin.distances.cosine:Correlation", ""),
    "cosine": declare_type("nearkin.distances.cosine:Cosine", ""),
    "dice": declare_type("nearkin.distances.boolean:Dice", ""),
    "distance_rows": declare_type(
        "nearkin.distances.precomputed:DistanceRows", "matrix column_count rows own_columns required_count"
    ),
    "dot": declare_type("nearkin.distances.dot:Dot", ""),
    "dtw": declare_type("nearkin.distances.dtw:DTW", "window channel_count value_scale"),
    "euclidean": declare_type("nearkin.distances.minkowski:Euclidean", "weights nominal"),
    "gower": declare_type("nearkin.distances.gower:Gower", "weights nominal presence ordinal ranges"),
    "hamming": declare_type("nearkin.distances.hamming:Hamming", "weights"),
    "haversine": declare_type("nearkin.distances.haversine:Haversine", ""),
    "jaccard": declare_type("nearkin.distances.jaccard:Jaccard", ""),
    "khop": declare_type("nearkin.distances.khop:KHop", "hops distance node_label edge_label"),
    "levenshtein": declare_type("nearkin.distances.strings:Levenshtein", ""),
    "mahalanobis": declare_type(
        "nearkin.distances.mahalanobis:Mahalanobis", "covariance center column_scales"
    ),
    "manhattan": declare_type("nearkin.distances.minkowski:Manhattan", "weights nominal"),
    "minkowski": declare_type("nearkin.distances.minkowski:Minkowski", "p weights nominal"),
    "mismatches": declare_type("nearkin.distances.hamming:Mismatches", "weights"),
    "nan_euclidean": declare_type("nearkin.distances.euclidean_variants:NanEuclidean", ""),
    "precomputed": declare_type("nearkin.distances.precomputed:Precomputed", ""),
    "ragged_array": declare_type("nearkin.distances.ragged:RaggedArray", "offsets values weights"),
    "rogerstanimoto": declare_type("nearkin.distances.boolean:RogersTanimoto", ""),
    "russellrao": declare_type("nearkin.distances.boolean:RussellRao", ""),
    "set_metric": declare_type("nearkin.distances.sparse:SetMetric", "distance"),
    "seuclidean": declare_type("nearkin.distances.euclidean_variants:StandardizedEuclidean", "variances"),
    "sokalsneath": declare_type("nearkin.distances.boolean:SokalSneath", ""),
    "sparse_metric": declare_type(
        "nearkin.distances.sparse:SparseMetric", "distance column_count value_scale"
    ),
    "spectrum": declare_type("nearkin.distances.spectrum:Spectrum", "p normalize distance"),
    "sqeuclidean": declare_type("nearkin.distances.euclidean_variants:SquaredEuclidean", "weights nominal"),
    "string_hamming": declare_type("nearkin.distances.strings:StringHamming", ""),
    "string_mismatches": declare_type("nearkin.distances.strings:StringMismatches", ""),
    "tfidf": declare_type("nearkin.distances.tfidf:TfIdf", "terms size idf distance term_keys idf_weights"),
    "yule": declare_type("nearkin.distances.boolean:Yule", ""),
    # Indexes
    "index": declare_type(
        "nearkin.search.index:Index",
        "live_items live_ids assigned_count label_digest metric column_names structure "
        "method recall split cut",
    ),
    "approximation": declare_type(
        "nearkin.search.approximate.manager:ApproximationState",
        "indexed_stop holdout index_state trials calibration_queries",
    ),
    "recall_holdout": declare_type(
        "nearkin.search.approximate.calibration:Holdout", "query_rows held_out_mask"
    ),
    "recall_trial": declare_type(
        "nearkin.search.approximate.calibration:Trial",
        "search_budget recall margin relative_cost unanswered_fraction kth_distances",
    ),
    "inverted_file": declare_type(
        "nearkin.search.approximate.ivf.index:InvertedFileState",
        "axes coarse_parameters assignment list_codes list_stats graph byte_items exact_query_cost",
    ),
    "inverted_list_assignment": declare_type(
        "nearkin.search.approximate.ivf.lists:ListAssignment", "rows list_sizes unlisted_rows next_duplicate"
    ),
    "proximity_graph": declare_type(
        "nearkin.search.approximate.ivf.graph:ProximityGraph", "edges codes stats"
    ),
    "table_index": declare_type(
        "nearkin.table_search:TableIndex",
        "settings encoder index rows shared_columns layout ids row_numbers assigned_count fitted_row_count "
        "changed_row_count provenance label_digest",
    ),
    "cell_layout": declare_type("nearkin.learn.table_index.fitting:CellLayout", "notations dropped_names"),
    # Columns
    "column": declare_type(
        "nearkin.columns.column:Column",
        "name kind reason dtype levels missing_count notation options is_user_specified ignore_reason",
    ),
    "embedding_model": declare_type(
        "nearkin.data.pretrained.model:EmbeddingModel", "source revision modality"
    ),
    "embedding_override": declare_type("nearkin.columns.kinds.embedding:EmbeddingOverride", "source"),
    "ignore_reason": declare_type("nearkin.columns.kinds.ignore:IgnoreReason", "value"),
    "notation": declare_type(
        "nearkin.data.parsing.notation:Notation",
        "decimal dayfirst unit na_is_value missing verbatim is_declared_text magnitudes negative_suffix "
        "has_limits sentinels yearfirst first_year clock_format merges_spellings channels_first",
    ),
    "schema": declare_type("nearkin.columns.schema:Schema", "columns has_names notes"),
    "target": declare_type("nearkin.columns.target:Target", "column classes notes"),
    # Preparation steps, imputation and outlier models
    "bins_step": declare_type("nearkin.prepare.steps.scalar:Bins", _STEP_FIELDS + "count method"),
    "clean_step": declare_type("nearkin.prepare.steps.correction:Clean", _STEP_FIELDS + "rules fill"),
    "column_correction": declare_type(
        "nearkin.prepare.steps.correction:ColumnCorrection", "sentinels fill_value"
    ),
    "coordinates_step": declare_type("nearkin.prepare.steps.coordinates:Coordinates", _STEP_FIELDS),
    "density_model": declare_type(
        "nearkin.cleaning.outlier_detection.density:DensityModel",
        "index counts k scoring k_distances mean_reachabilities scores",
    ),
    "fourier_step": declare_type("nearkin.prepare.steps.series:Fourier", _STEP_FIELDS + "count"),
    "imputation_model": declare_type(
        "nearkin.cleaning.imputation.model:ImputationModel", "schema settings matrix shuffled_rows cells"
    ),
    "lsa_step": declare_type("nearkin.prepare.steps.decomposition:LSA", _STEP_FIELDS + "keep most"),
    "neighborhoods_step": declare_type(
        "nearkin.prepare.steps.counting:Neighborhoods", _STEP_FIELDS + "hops most"
    ),
    "one_hot_step": declare_type("nearkin.prepare.steps.scalar:OneHot", _STEP_FIELDS + "most"),
    "outlier_model": declare_type(
        "nearkin.cleaning.outlier_detection.model:OutlierModel", "encoder density point_indices threshold"
    ),
    "pca_step": declare_type("nearkin.prepare.steps.decomposition:PCA", _STEP_FIELDS + "keep scale"),
    "projection": declare_type(
        "nearkin.prepare.steps.decomposition:Projection", "center components explained_variance_ratio"
    ),
    "sax_step": declare_type("nearkin.prepare.steps.series:SAX", _STEP_FIELDS + "segments letters"),
    "scale_step": declare_type("nearkin.prepare.steps.scalar:Scale", _STEP_FIELDS + "method"),
    "scaler": declare_type("nearkin.prepare.scaling:Scaler", "method centers scales rank_tables"),
    "spectra_step": declare_type("nearkin.prepare.steps.counting:Spectra", _STEP_FIELDS + "p most"),
    "step_chain": declare_type("nearkin.prepare.steps.chain:StepChain", "steps kinds"),
    "svd_step": declare_type("nearkin.prepare.steps.decomposition:SVD", _STEP_FIELDS + "keep scale"),
    "table_projection": declare_type(
        "nearkin.prepare.steps.decomposition:TableProjection", "layout projection"
    ),
    "terms_step": declare_type("nearkin.prepare.steps.counting:Terms", _STEP_FIELDS + "weights most"),
    "text_projection": declare_type(
        "nearkin.prepare.steps.decomposition:TextProjection", "vocabulary projection"
    ),
    "vocabulary": declare_type("nearkin.prepare.steps.counting:Vocabulary", "metric keys names unit_length"),
    "wavelets_step": declare_type("nearkin.prepare.steps.series:Wavelets", _STEP_FIELDS + "count wavelet"),
    # Features of structured columns
    "convolution_extractor": declare_type(
        "nearkin.columns.features.convolutions:ConvolutionExtractor",
        "channel_means channel_stds groups feature_stds",
    ),
    "convolution_groups": declare_type(
        "nearkin.columns.features.convolutions:KernelGroups",
        "channels signs uses_differences dilations is_padded reference_lengths taps thresholds",
    ),
    "coordinate_extractor": declare_type(
        "nearkin.columns.features.coordinates:CoordinateExtractor", "centers scale"
    ),
    "linear_scorer": declare_type(
        "nearkin.columns.features.scorer:LinearScorer", "part_index extractor coefficients intercept"
    ),
    "term_extractor": declare_type(
        "nearkin.columns.features.terms:TermExtractor", "term_options term_keys idf_weights scale"
    ),
    # Encoders and the base model
    "additive_model": declare_type(
        "nearkin.learn.base_model.additive:AdditiveModel",
        "link intercept effects score_limits explained_variance",
    ),
    "axes": declare_type("nearkin.learn.encoders.weighted:Axes", "roles sources scales directions cycles"),
    "base_model": declare_type(
        "nearkin.learn.base_model.ensemble:BaseModel",
        "link additive parts part_weights offset score_limits explained_variance",
    ),
    "boosted_trees": declare_type(
        "nearkin.learn.base_model.trees.model:BoostedTrees", "link inputs forest scale offset"
    ),
    "category_statistics": declare_type(
        "nearkin.learn.base_model.trees.categories:CategoryStatistics", "key_columns levels table"
    ),
    "column_effect": declare_type(
        "nearkin.learn.base_model.effects:ColumnEffect", "column knots category_rows table cycle"
    ),
    "cycle": declare_type("nearkin.learn.base_model.cycles:Cycle", "column frequency offset segment_count"),
    "cycle_arrays": declare_type(
        "nearkin.learn.base_model.cycles:CycleArrays", "columns frequencies offsets"
    ),
    "feature_scaler": declare_type(
        "nearkin.learn.encoders.features:FeatureScaler",
        "schema column_order centers scales code_maps structured_parts",
    ),
    "fixed_metric_encoder": declare_type(
        "nearkin.learn.encoders.fixed_metric:FixedMetricEncoder",
        "schema scalar_metric scaler fill_values structured_parts",
    ),
    "forest": declare_type(
        "nearkin.learn.base_model.trees.forest:Forest",
        "split_inputs thresholds children node_values output_count",
    ),
    "interaction_effect": declare_type(
        "nearkin.learn.base_model.effects:InteractionEffect", "first second coefficients"
    ),
    "precomputed_encoder": declare_type(
        "nearkin.learn.encoders.precomputed:PrecomputedEncoder",
        "column_seeds source_names",
    ),
    "item_encoder": declare_type("nearkin.learn.encoders.items:ItemEncoder", "metric feature_count scaler"),
    "linear_effects": declare_type(
        "nearkin.learn.base_model.effects:LinearEffects", "columns centers scales coefficients"
    ),
    "link": declare_type(
        "nearkin.learn.base_model.link:Link", "name target_mean class_centers class_offsets"
    ),
    "matrix_layout": declare_type("nearkin.prepare.steps.matrix_layout:MatrixLayout", "blocks"),
    "matrix_layout_block": declare_type(
        "nearkin.prepare.steps.matrix_layout:ColumnBlock", "column category_codes mean scaler"
    ),
    "pipeline_encoder": declare_type(
        "nearkin.learn.encoders.pipeline:PipelineEncoder", "schema steps inner_encoder"
    ),
    "select": declare_type("nearkin.prepare.steps.selection:Select", _STEP_FIELDS + "count n_neighbors task"),
    "sparse_column_step": declare_type(
        "nearkin.learn.encoders.sparse_column:SparseColumnStep", "feature_count"
    ),
    "structured_model_part": declare_type(
        "nearkin.learn.base_model.structured_scores:StructuredModelPart",
        "link columns scorer_index score_scales held_out_fold",
    ),
    "structured_part": declare_type(
        "nearkin.columns.structured_parts:StructuredPart",
        "columns kind description metric item_options mean_distance scale pair_cost placeholder",
    ),
    "structured_parts": declare_type(
        "nearkin.columns.structured_parts:StructuredParts", "schema parts scorers"
    ),
    "vector_encoder": declare_type(
        "nearkin.learn.encoders.vector:VectorEncoder", "scaler bounds metric origins scales"
    ),
    "tree_inputs": declare_type(
        "nearkin.learn.base_model.trees.inputs:TreeInputs", "raw_columns cycles statistics"
    ),
    "weighted_encoder": declare_type(
        "nearkin.learn.encoders.weighted:WeightedEncoder", "scaler bounds axes base_model weights power"
    ),
    # Models and estimators
    "calibration": declare_type(
        "nearkin.learn.tuning.calibration:Calibration",
        "nonconformity_scores coverages spread_offsets far_distance class_scores distance_slopes bounds",
    ),
    "decision_rule": declare_type("nearkin.learn.decision:DecisionRule", "positive_code threshold"),
    "fit_plan": declare_type(
        "nearkin.learn.plan:FitPlan",
        "fold_count tuning_query_count max_neighbors minkowski_p shares_column_weights "
        "metric_learning_rows metric_learning_rounds tries_vector_metrics "
        "validates_structured_columns",
    ),
    "fold_coefficients": declare_type(
        "nearkin.learn.base_model.marginal:FoldCoefficients", "row_folds folds coefficients"
    ),
    "imputer": declare_type("nearkin.estimators.imputer:Imputer", "parameters model"),
    "model": declare_type(
        "nearkin.learn.model:Model",
        "settings target_schema encoder voting_rule adjustment voting_index training_set "
        "target_mean class_weights unit_weight importances calibration plan "
        "added_class_counts added_category_counts fold_coefficients provenance held_out_scores "
        "decision_rule",
    ),
    "multi_output_schema": declare_type(
        "nearkin.learn.multi_output:MultiOutputSchema", "columns is_one_dimensional is_sparse"
    ),
    "neighbor_graph_model": declare_type(
        "nearkin.estimators.neighbors_transformer:NeighborGraphModel", "encoder row_index"
    ),
    "neighbors_transformer": declare_type(
        "nearkin.estimators.neighbors_transformer:NeighborsTransformer", "parameters model"
    ),
    "outlier_detector": declare_type(
        "nearkin.estimators.outlier_detector:OutlierDetector", "parameters model"
    ),
    "label_digest": declare_type("nearkin.search.core.row_labels:LabelDigest", "unordered ordered"),
    "provenance": declare_type(
        "nearkin.learn.metadata:Provenance", "fitted_at fit_seconds versions user_metadata"
    ),
    "settings": declare_type(
        "nearkin.learn.settings:Settings",
        "n_neighbors weights metric scale columns class_weight id method recall device "
        "n_jobs random_state prepare reduce keep_columns embedding_columns "
        "decision_threshold pos_label time_column radius outlier_label",
    ),
    "stored_frame": declare_type("nearkin.learn.training.stored_rows:StoredFrame", "arrow"),
    "target_bounds": declare_type("nearkin.learn.tuning.bounds:TargetBounds", "interpolation extrapolation"),
    "target_schema": declare_type(
        "nearkin.learn.training.targets:TargetSchema", "columns is_one_dimensional"
    ),
    "training_set": declare_type(
        "nearkin.learn.training.training_set:TrainingSet",
        "row_numbers target_values weights items ids input_row_count group_hashes label_digest",
    ),
    "voting_index": declare_type(
        "nearkin.learn.voting.index:VotingIndex",
        "index values weights slot_counts target_std member_rows member_starts member_counts",
    ),
    "voting_rule": declare_type(
        "nearkin.learn.voting.rule:VotingRule",
        "k kernel bandwidth shrinkage distance_offset class_ranks radius",
    ),
}
