import json
from xml.etree import ElementTree

import pytest

from isthmus.errors import IsthmusError
from isthmus_bench import machine, report
from isthmus_bench.report import tables
from isthmus_bench.results import Result, Row
from isthmus_bench.runner import Method

ODD = "<script>alert(1)</script> a|b & [c](d)"


def result(size="256"):
    rows = [
        Row("isthmus-pyg", "isthmus", samples=[0.1, 0.1, 0.9], peak_bytes=50_000_000),
        Row("isthmus-jax", "isthmus", samples=[0.8]),
        Row("lean", "baseline", samples=[0.5], peak_bytes=100_000_000),
        Row("quick", "baseline", samples=[0.2], peak_bytes=400_000_000),
        Row("wrong", "baseline", "disagrees", ODD, peak_bytes=1),
        Row("products", "floor", samples=[0.01], peak_bytes=1),
    ]
    return Result("train", size, f"on {ODD}", "step", rows, "lean")


def test_ratios_are_to_the_fastest_and_the_leanest_baseline_that_agreed(tmp_path):
    report.write(tmp_path, [result()], machine.describe(Method()))
    document = json.loads((tmp_path / "results.json").read_text())
    [written] = document["results"]
    assert written["fastest_baseline"] == "quick"
    assert [row["speedup"] for row in written["rows"]] == [2, 0.25, 0.4, 1, None, 20]
    assert [row["memory_ratio"] for row in written["rows"][:5]] == [0.5, None, 1, 4, None]
    assert document["machine"]["cores"] >= 1
    assert "numpy" in document["machine"]["versions"]


def test_users_text_stays_text_and_the_page_loads_nothing(tmp_path):
    report.write(tmp_path, [result(ODD)], machine.describe(Method()))
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;alert(1)&lt;/script&gt; a|b &amp;" in page
    assert not any(part in page for part in ("<script", "<link", "src=", "href=", "url("))
    assert ODD in ElementTree.parse(tmp_path / "speedup.svg").getroot().itertext()
    markdown = (tmp_path / "results.md").read_text(encoding="utf-8")
    assert r"\<script\>alert(1)\</script\> a\|b \& \[c\](d)" in markdown
    assert "<script>" not in markdown


def test_markdown_has_two_lines_a_case_and_hides_no_loss_or_fault():
    gone = Result("predict", "9", "Not run", "call", [Row("isthmus", "isthmus", "missing", "no rdkit")])
    text = tables.markdown([result(), gone], machine.describe(Method()))
    summary, rest = (line for line in text.splitlines() if line.startswith("| train 256"))
    assert summary.endswith("| quick | 200 ms | 100 ms (2.00×) | 800 ms (0.25×) | 50 MB | 100 MB |")
    assert all(part in rest for part in ("lean 500 ms", "wrong disagrees", "products 10.0 ms"))
    assert "Left out: no rdkit." in text


def test_results_are_kept_only_if_they_were_measured_alike(tmp_path):
    about = machine.describe(Method())
    assert report.read(tmp_path, about) == []
    report.write(tmp_path, [result()], about)
    assert report.read(tmp_path, about | {"date": "later"}) == [result()]
    with pytest.raises(IsthmusError, match="differ from this run in rounds"):
        report.read(tmp_path, machine.describe(Method(rounds=9)))
    (tmp_path / "results.json").write_text("[]")
    with pytest.raises(IsthmusError, match="not a report"):
        report.read(tmp_path, about)


def test_the_chart_shows_losses_as_well_as_wins(tmp_path):
    report.write(tmp_path, [result()], machine.describe(Method()))
    chart = ElementTree.parse(tmp_path / "speedup.svg").getroot()
    win, loss = (
        {key: float(bar.get(key)) for key in ("x", "width")} for bar in chart.findall("{*}rect")[-2:]
    )
    assert loss["x"] + loss["width"] == pytest.approx(win["x"], abs=0.2)
    assert loss["width"] == pytest.approx(2 * win["width"], abs=0.2)  # A quarter against a double.


@pytest.mark.parametrize(
    ("seconds", "text"), [(5.9e-4, "590 µs"), (0.0078, "7.80 ms"), (0.99999, "1.00 s"), (1234.5, "1,234 s")]
)
def test_durations(seconds, text):
    assert tables.duration(seconds) == text
