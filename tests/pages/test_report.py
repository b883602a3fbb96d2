import csv
import json

import pytest
from defusedxml import ElementTree

from glaucofed_common.graph import Link, Relations, build_graph
from glaucofed_common.results import Figure
from glaucofed_common.web import charts
from glaucofed_server.report import write_report
from glaucofed_server.report.answer import judge
from tests.browser import LAPTOP, PHONE, visiting
from tests.pages.runs import site_results, write_run

MARKUP = '=<script>alert(1)</script><img src="x"> $x^$ & 眼'
WITHHELD = {"value": None, "low": None, "high": None, "patients": None, "reason": "withheld: fewer than 10 patients"}
SCORE = {"value": 0.8, "low": 0.7, "high": 0.9}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """A run with every kind of task, a hospital whose figures are withheld, and markup wherever users' text goes."""
    folder = tmp_path_factory.mktemp("run")
    relations = Relations(categories={"iop": "pressure", MARKUP: "own"}, links=[Link(source="iop", target=MARKUP)])
    sites = {
        "gains": site_results(2.5, 1),
        "unsure": site_results(1.5, 1.5, baseline=3),
        "loses": site_results(0.5, 2) | {"subgroups": {"device": {MARKUP: {"auc": SCORE}}}},
        "tiny": {"federated": {"auc": WITHHELD}, "gain": {"alone": WITHHELD}},
    }
    tasks = {
        "diagnosis": {
            "sites": sites,
            "history": [{"round": number, "step": "train", "loss": 1 / number} for number in (1, 2, 3)],
            "holdings": {"gains": {"findings": [["leak", MARKUP]]}},
            "problems": [{"site": "tiny", "step": "train", "round": 2, "cause": MARKUP}],
            "preferences": [{"form": "weight", "subject": MARKUP, "effect": 0.01, "kept": True}],
            "graph": build_graph(relations, {"iop": 0.4}, "consortium").model_dump(mode="json"),
            "epsilon": {"gains": 2.5},
            "hash": "ab" * 32,
        },
        "vessels": {"sites": {"gains": {"federated": {"dice": SCORE}, "attention": {"disc": {"share": SCORE}}}}},
        "sets": {"comparison": {"ranking": [{"rank": 1, "name": MARKUP, "auc": SCORE, "biomarkers": ["iop"]}]}},
        "photos": {"status": "failed", "error": f"trained nothing: {MARKUP}"},
    }
    write_run(folder, tasks)
    write_report(folder)
    return folder


@pytest.mark.parametrize(
    ("low", "value", "high", "word", "said"),
    [
        (0.01, 0.02, 0.03, "Helped", "0.020 higher than it (by 0.010 to 0.030)"),
        (0.00004, 0.02, 0.03, "Helped", "by 0.00004 to"),
        (-0.03, -0.02, -0.01, "Hurt", "0.020 lower than it (by 0.010 to 0.030)"),
        (-0.001, 0.1, 0.2, "Unclear", "from 0.001 lower to 0.200 higher"),
        (0.0, 0.1, 0.2, "Unclear", "from 0.000 lower"),
        (0.0, 0.0, 0.0, "No change seen", "on others it may differ"),
    ],
)
def test_the_answer_follows_the_paired_interval(low, value, high, word, said):
    verdict = judge(Figure(value=value, low=low, high=high, patients=50), "AUC", "it")
    assert verdict.word == word
    assert said in verdict.sentence


def test_a_chart_keeps_nothing_of_the_one_before():
    def draw():
        line, row = charts.Line("a", [1, 2], [3, 4]), charts.Interval("a", 1, 0, 2)
        return charts.lines("", [line], "", ""), charts.intervals("", [row], "")

    first = draw()
    band = charts.Line("other", [0, 90], [5, 70], [0, 0], [80, 80])
    charts.lines("", [band], "x", "y", square=True, x_ticks={0: "May"}, y_span=200, wide=True)
    charts.intervals("", [charts.Interval(name, 50, name=name) for name in "abc"], "x", reference=-9)
    assert draw() == first


def test_the_answer_table_holds_the_results(out):
    sites = json.loads((out / "results.json").read_text())["tasks"]["diagnosis"]["sites"]
    rows = {row["Hospital"]: row for row in csv.DictReader((out / "report/diagnosis.answer.csv").open())}
    for site in "gains", "unsure", "loses":
        for column, figure in ("Alone", sites[site]["alone"]["auc"]), ("Gain over alone", sites[site]["gain"]["alone"]):
            found = [float(rows[site][column + part]) for part in ("", " low", " high")]
            assert found == [figure["value"], figure["low"], figure["high"]]
    assert (rows["tiny"]["Federated"], rows["tiny"]["Federated reason"]) == ("", WITHHELD["reason"])
    mean = sum(sites[site]["alone"]["auc"]["value"] for site in ("gains", "unsure", "loses")) / 3
    assert float(rows["Mean within 3 hospitals"]["Alone"]) == pytest.approx(mean)


def test_users_text_stays_text_in_the_files(out):
    drawings = {path.name: ElementTree.parse(path).getroot() for path in (out / "report").glob("*.svg")}
    assert {"diagnosis.gains.roc.svg", "diagnosis.graph.svg", "diagnosis.learning.svg"} <= drawings.keys()
    assert MARKUP[:25] in "".join(drawings["sets.ranking.svg"].itertext())
    assert not [node for root in drawings.values() for node in root.iter() if node.tag.endswith(("script", "img"))]
    cells = [cell for path in (out / "report").glob("*.csv") for row in csv.reader(path.open()) for cell in row]
    assert f"'{MARKUP}" in cells
    assert not [cell for cell in cells if cell.startswith("=")]


@pytest.mark.system
@pytest.mark.parametrize("size", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_the_report_opens_with_the_answer(out, browser, size):
    with visiting(browser, (out / "report.html").as_uri(), size) as page:
        assert page.inner_text("h1") == "Did joining help?"
        assert page.locator(".verdict .badge").all_inner_texts()[:4] == ["Helped", "Unclear", "Hurt", "No figure"]
        assert "The baseline wins" in page.locator(".verdict").nth(1).inner_text()
        assert page.locator("script, img").count() == 0
        text = page.text_content("body")
        for expected in "Synthetic data", f"trained nothing: {MARKUP}", "ab" * 32, "Attention / Disc / Share", "2.500":
            assert expected in text
        for link in page.locator("a").all():
            assert page.locator(link.get_attribute("href")).count() == 1
        assert page.pdf().startswith(b"%PDF")


@pytest.mark.system
@pytest.mark.parametrize("size", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_a_run_that_trained_nothing_says_so(tmp_path, browser, size):
    write_run(tmp_path, {"diagnosis": {"status": "failed", "error": "no site offers table data"}}, synthetic=False)
    with visiting(browser, write_report(tmp_path).as_uri(), size) as page:
        assert "no site offers table data" in page.inner_text(".notice.bad")
        assert "ynthetic" not in page.inner_text("body")


def test_a_hospital_that_took_no_part_in_a_task_is_named(out):
    page = (out / "report.html").read_text()
    assert page.count("Not in this task") == 1
    assert "Not in this task: loses, tiny, unsure." in page
