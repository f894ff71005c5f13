import json

import jax

from manyfit.bench import timing
from manyfit.cli.main import main


def test_a_table_figures_and_a_plot(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(timing, "SIZES", [("gaps", (500, 30, 1)), ("groups", (500, 12, 1))])
    monkeypatch.setattr(timing, "PROBE_BYTES", 2**20)
    main(["bench", "--quick", f"--json={tmp_path}/b.json", f"--plot={tmp_path}/b.svg"])
    results = json.loads((tmp_path / "b.json").read_text())["results"]
    own = [result for result in results if result["device"] == jax.devices("cpu")[0].device_kind]
    assert [(r["workload"], r["dtype"], r["data"]) for r in own] == [
        ("gaps", "float64", "host"),
        ("gaps", "float64", "device"),
        ("gaps", "float32", "host"),
        ("groups", "float64", "host"),
    ]
    assert all(r["digits"] > (12 if r["dtype"] == "float64" else 4) and r["fits_per_second"] > 0 for r in own)
    assert set(own[0]["peers"]) == {"NumPy masked products", "xarray polyfit"}
    assert "NumPy bincount" in capsys.readouterr().out and "fits per second" in (tmp_path / "b.svg").read_text()
