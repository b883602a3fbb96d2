"""Each number that is written is computed again here, from the store's rows and the model's own scorer."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logit

from glaucofed_clients.clinic.answers import answer
from glaucofed_clients.clinic.forecast import COURSES, fit_lines, forecast
from glaucofed_clients.clinic.plots import trend_table
from glaucofed_clients.clinic.understanding import understand
from glaucofed_clients.clinic.wording import written_report
from glaucofed_common import scoring
from glaucofed_common.modelfolder import Model
from glaucofed_common.models import fusion
from tests.pages.clinics import facts, visits
from tests.sites import make_site
from tests.tabular.builders import small_mlp

PATIENTS = ["fast", "slow", "pressure", "away", "switched"]
IOP_LIMIT, MONTHS = 21, 12


@dataclass
class Expected:
    """Per kind of statement, its numbers and dates in the order in which they are said."""

    rows: pd.DataFrame
    model: Model

    def percent(self, row=-1, **altered):
        return min(max(100 * scoring.score(self.model, self.rows.iloc[row].to_dict() | altered), 1), 99)

    def day(self, row):
        return str(self.rows["date"].iloc[row].date())

    def risk(self):
        return [self.percent(), self.day(-1), 100 * self.model.card.threshold]

    def driver(self, name):
        average = self.model.card.scaling[name].mean
        return [self.rows[name].iloc[-1], average, self.percent(**{name: average})]

    def drivers(self):
        ranked = scoring.contributions(self.model, self.rows.iloc[-1].to_dict())
        return [figure for name in ranked for figure in self.driver(name)]

    def values(self, name):
        column = self.rows[name]
        return [column.iloc[-1], self.day(-1), len(column), column.min(), column.max(), column.iloc[0], self.day(0)]

    def rate(self, name):
        """By a general linear model, with a column per device."""
        design = np.column_stack([self.rows["day"] / 365.25, pd.get_dummies(self.rows["device"])])
        (slope, *_), (residual,), *_ = np.linalg.lstsq(design, self.rows[name])
        freedom = len(design) - design.shape[1]
        noise = max(np.sqrt(residual / freedom), COURSES[name].noise / 5)
        margin = stats.t.ppf(0.975, freedom) * noise * np.sqrt(np.linalg.inv(design.T @ design)[0, 0])
        return [slope, 95, slope - margin, slope + margin, len(design)]

    def outlook(self, name):
        years, values = self.rows["day"].to_numpy() / 365.25, self.rows[name].to_numpy()
        line = fit_lines(0 * years, self.rows["device"].to_numpy(), years, values, COURSES[name]).iloc[0]
        ahead = forecast(line, years[-1] + 2, COURSES[name])
        return [values[-1], self.day(-1), ahead.value, 2, 90, ahead.low, ahead.high]

    def visits(self):
        return [len(self.rows), self.day(0), self.day(-1), MONTHS]


def expected(site, patient):
    return Expected(
        site.store.exams(site.store.pseudonym(patient)).query("eye == 'right'"), site.models.load("diagnosis")
    )


def check(text, figures):
    """`text` holds these figures, each rightly rounded, and no others."""
    said = re.findall(r"\d{4}-\d\d-\d\d|[-+]?\d+(?:\.\d+)?", text.replace("\N{MINUS SIGN}", "-"))
    assert len(said) == len(figures), text
    for word, figure in zip(said, figures, strict=True):
        if isinstance(figure, str):
            assert word == figure, text
        else:
            assert float(word) == pytest.approx(figure, abs=0.5001 * 10 ** -len(word.partition(".")[2])), text


def ask(site, patient, question, side="right"):
    eye = facts(site, patient, side)
    return answer(understand(question, eye.biomarkers), eye).text


@pytest.mark.parametrize("patient", PATIENTS)
def test_every_number_in_the_written_report(site, patient):
    true = expected(site, patient)
    courses = [figure for name in ("field_md", "rnfl_average") for figure in true.rate(name) + true.outlook(name)]
    figures = true.risk() + true.drivers() + courses + true.values("iop") + true.visits()
    check(" ".join(written_report(facts(site, patient))), figures)


@pytest.mark.parametrize("patient", PATIENTS)
def test_every_number_in_the_answers(site, patient):
    true, eye = expected(site, patient), facts(site, patient)
    answers = {
        "What is the risk?": [*true.risk(), true.percent(0), true.day(0)],
        "Why is the risk high?": true.risk() + true.drivers(),
        "Does IOP affect the risk?": true.risk() + true.driver("iop"),
        "Is the field getting worse?": true.rate("field_md"),
        "Is it progressing?": true.rate("field_md") + true.rate("rnfl_average"),
        "Is the pressure rising?": true.values("iop"),
        "Where will the RNFL be in two years?": true.outlook("rnfl_average"),
        "What is the pressure?": [*true.values("iop"), true.rows["iop"].iloc[-1], IOP_LIMIT],
        "Is a visit overdue?": true.visits(),
        "What is the label?": [],
    }
    for question, figures in answers.items():
        given = answer(understand(question, eye.biomarkers), eye)
        assert given.answered
        check(given.text, figures)


@pytest.mark.parametrize("patient", PATIENTS)
def test_every_number_in_the_alerts(site, patient):
    true = expected(site, patient)
    figures = {
        "fast": [true.rate("field_md")[0], true.rate("rnfl_average")[0]],
        "slow": [true.rate("field_md")[0]],
        "pressure": [true.rows["iop"].iloc[-1], true.day(-1), IOP_LIMIT],
    }.get(patient, [])
    figures += [true.percent(), 50] if true.percent() >= 50 else []
    figures += [true.day(-1), MONTHS] if patient == "away" else []
    check(ask(site, patient, "Are there any alerts?"), figures)


def test_every_number_in_the_table_of_readings(site):
    true = expected(site, "pressure")
    for place, row in enumerate(reversed(trend_table(facts(site, "pressure"))[1])):
        check(" ".join(row), [true.day(place), *true.rows.iloc[place][["field_md", "rnfl_average", "iop"]]])


def test_every_number_of_a_fused_risk(tmp_path):
    site = make_site(tmp_path, "north", visits("p", field_md=(-4, -2), corneal_thickness=(500, 0)))
    parts = {"diagnosis": small_mlp(), "thickness": small_mlp(["corneal_thickness"], name="thickness")}
    joined = fusion.bundle(fusion.FusionTask(name="joined", node="fusion", model="fusion"), parts, 0.0, {})
    for model in *parts.values(), joined:
        site.models.publish(model)
    true = expected(site, "p")
    fused = 100 * expit(sum(logit(Expected(true.rows, part).percent() / 100) for part in parts.values()))
    check(ask(site, "p", "Why?"), [fused, true.day(-1), 50, true.percent(), *true.drivers()])


def test_every_number_for_undated_examinations(tmp_path):
    site = make_site(tmp_path, "north", visits("p", iop=[12, 30, 14, 15, 16, 17, 18, 19]).drop(columns="date"))
    site.models.publish(small_mlp())
    true = expected(site, "p")
    check(ask(site, "p", "What is the risk?"), [max(map(true.percent, range(8))), 50, 8])
    check(ask(site, "p", "What is the IOP?"), [30, 8, 12, 30, 30, IOP_LIMIT])
    check(ask(site, "p", "Is a visit due?"), [8])


@pytest.mark.parametrize(
    ("patient", "side", "question", "said"),
    [
        ("fast", "right", "Is the field getting worse?", "is getting worse, fast"),
        ("fast", "left", "Is the field getting worse?", "does not prove that it is stable"),
        ("fast", "left", "Is the right eye getting worse?", "this is not its record"),
        ("switched", "right", "Is the RNFL thinning?", "shows no clear change"),
        ("cornea", "left", "Why is the risk high?", "cannot be assessed: no usable"),
        ("cornea", "left", "Is the field getting worse?", "is not recorded"),
        ("cornea", "left", "What is the prognosis?", "no visual field or RNFL on record"),
        ("pressure", "right", "The pressure is high, should I add timolol?", "no advice on treatment"),
    ],
)
def test_what_an_answer_says(site, patient, side, question, said):
    assert said in ask(site, patient, question, side)
