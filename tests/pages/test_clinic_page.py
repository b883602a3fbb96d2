import httpx
import pytest

from glaucofed_clients.clinic.service import running
from glaucofed_clients.edge import setup
from glaucofed_clients.edge.intake import Intake
from glaucofed_clients.review.page import review_page
from glaucofed_clients.site import Site
from tests.browser import LAPTOP, PHONE, fits, visiting
from tests.edge.rig import enrol, json_reading, send, values
from tests.guides import wait_for
from tests.pages.clinics import MARKUP, clinic_site, eye_link, facts

both_sizes = pytest.mark.parametrize("size", [LAPTOP, PHONE], ids=["laptop", "phone"])


def settle(clinic):
    wait_for(lambda: "catching up" not in httpx.get(clinic.link).text)


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/?alert=urgent", 400),
        ("/?page=0", 400),
        ("/?page=99", 200),
        ("/eyes/nobody/right", 404),
        ("/eyes/{slow}/left", 404),
        ("/eyes/{slow}/right?question=" + "x" * 501, 400),
        ("/pictures/{slow}/1/photo/plain", 404),
        ("/pictures/{slow}/1/patient/plain", 400),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_address_gets_a_page(site, clinic, path, status):
    url = clinic.url + path.format(slow=site.store.pseudonym("slow"))
    response = httpx.get(url, headers={"authorization": f"Bearer {clinic.token}"})
    assert (response.status_code, response.headers["content-type"]) == (status, "text/html; charset=utf-8")


def test_a_label_for_another_eye_is_refused(site, clinic):
    url = eye_link(clinic, site, "slow").replace("?", "/label?")
    assert httpx.post(url, data={"exam": facts(site, "fast").visits[0].exam, "label": "1"}).status_code == 400
    assert site.store.exams()["label"].isna().all()


@pytest.mark.system
@both_sizes
def test_from_the_list_to_an_answer(clinic, browser, size):
    settle(clinic)
    with visiting(browser, clinic.link, size) as page:
        assert clinic.token not in page.url
        assert page.locator("tbody a").all_inner_texts()[:3] == ["fast", "pressure", "slow"]
        assert "Cannot assess" in page.locator("tr", has_text="cornea").inner_text()
        assert fits(page)
        page.click("a.stat:has-text('Overdue')")
        assert page.locator("tbody a").all_inner_texts() == ["away"]
        page.get_by_label("Patient id").fill("FAST")
        page.get_by_role("button", name="Find").click()
        page.locator("tr", has_text="right eye").get_by_role("link").click()
        assert page.get_by_role("img", name="over time").count() == 3
        page.get_by_label("Question").fill("is the field getting worse?")
        page.get_by_role("button", name="Ask").click()
        assert "is getting worse, fast" in page.inner_text("#answer")


@pytest.mark.system
def test_users_text_stays_text(site, clinic, browser):
    with visiting(browser, f"{eye_link(clinic, site, MARKUP)}&question=%22%3E%3Cimg+src%3Dx%3E") as page:
        assert page.inner_text("h1").startswith(MARKUP)
        assert MARKUP in page.locator("svg.chart").first.text_content()
        assert page.locator("img").count() == 0
        page.get_by_role("link", name="Eyes").click()
        assert MARKUP in page.locator("tbody a").all_inner_texts()


@pytest.mark.system
def test_a_clinician_enters_and_corrects_a_label(tmp_path, browser):
    site = clinic_site(tmp_path, model=False)
    with running(site) as clinic, visiting(browser, eye_link(clinic, site, "slow"), PHONE) as page:
        assert "this site has no model yet" in page.inner_text("#report")
        for exam, label, stored in (
            ("All of this eye", "No glaucoma", [0] * 8),
            (None, "Glaucoma", [0] * 7 + [1]),
            (None, "Withdraw my label", [0] * 7 + [None]),
        ):
            if exam:
                page.get_by_label("Examination").select_option(label=exam)
            page.get_by_label("Label").select_option(label=label)
            with page.expect_navigation():
                page.get_by_role("button", name="Save").click()
            assert [visit.label for visit in facts(site, "slow").visits] == stored


@pytest.mark.system
@both_sizes
def test_devices_and_their_quarantine(tmp_path, browser, size):
    site = Site.create(tmp_path / "site", "north")
    setup.configure(site)
    enrol(site)
    send(Intake(site), json_reading(device_model=MARKUP), json_reading(2, values=values(iop=(400, "mmHg"))))
    with running(site) as clinic, visiting(browser, clinic.link, size) as page:
        assert page.locator("tbody a").all_inner_texts() == ["MRN-4711"]
        page.get_by_role("link", name="Devices").click()
        devices, quarantine = page.locator("table").all_inner_texts()
        assert "1 in quarantine" in devices
        assert "outside the possible range" in quarantine


@pytest.mark.system
@both_sizes
def test_an_empty_site_says_what_to_do(tmp_path, browser, size):
    with running(Site.create(tmp_path / "new", "new")) as clinic, visiting(browser, clinic.link, size) as page:
        assert "glaucofed site import" in page.inner_text(".empty")
        page.get_by_role("link", name="Devices").click()
        assert page.locator(".empty").count() == 2


@pytest.mark.system
@both_sizes
def test_the_review_fits_the_window(site, tmp_path, browser, size):
    (tmp_path / "review.html").write_text(review_page(site), encoding="utf-8")
    with visiting(browser, (tmp_path / "review.html").as_uri(), size) as page:
        assert "None" not in page.locator("td[data-label=Address]").first.inner_text()
        assert "No run has used differential privacy" in page.inner_text("main")
