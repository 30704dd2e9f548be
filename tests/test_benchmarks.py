import json
import math


def test_every_benchmark_runs_at_a_tiny_size(tmp_path):
    from benchmarks.__main__ import NAMES, main

    main(["--quick", "--out", str(tmp_path)])
    assert {"adjacency", "knn", "models", "scale"} <= set(NAMES)
    for name in NAMES:
        rows = json.loads((tmp_path / f"{name}.json").read_text())["rows"]
        figures = [value for row in rows for value in row.values() if isinstance(value, float)]
        assert all("case" in row for row in rows), name
        assert len(figures) >= len(rows) > 0, name
        assert all(map(math.isfinite, figures)), name
    assert (tmp_path / "adjacency.png").exists()
