from math import log2

import numpy as np

from nearkin.search.core.segments import extend_segments


def test_extend_segments_one_row_at_a_time_stays_logarithmic():
    built_counts, segments, row_count = [], (), 1000

    def record_build(rows):
        built_counts.append(len(rows))
        return rows

    for stop in range(1, row_count + 1):
        segments = extend_segments(segments, stop, record_build)
        assert np.concatenate([segment.method for segment in segments]).tolist() == list(range(stop))
        assert len(segments) <= 1 + log2(stop)
    assert sum(built_counts) <= row_count * log2(row_count)


def test_extend_segments_with_max_rows_does_not_rebuild_full_segments():
    segments = extend_segments((), 25, list, max_rows=10)
    extended = extend_segments(segments, 32, list, max_rows=10)
    assert [(segment.stop, segment.row_count) for segment in extended] == [
        (10, 10),
        (20, 10),
        (30, 10),
        (32, 2),
    ]
    assert extended[1] is segments[1]
    assert extend_segments(extended, 32, list, max_rows=10) is extended
