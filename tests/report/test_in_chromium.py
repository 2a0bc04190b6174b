import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from report_runs import TOO_EARLY, WHY_EXCLUDED, WHY_OVERSTATED, WHY_REFUSED, hospitals, invent_run

from fedwarden.records import ClientRound, ClientSummary, Event, RoundRecord, RunSummary, Score
from fedwarden.report.live import serve_report
from fedwarden.report.page import write_report
from fedwarden.run_folder import RunFolder

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
expect.set_options(timeout=20_000)

ODD_NAMES = [
    "<script>document.title='ran'</script>",
    '"><img id=planted src=picture.png>',
    "</svg></td></table><b id=planted>",
    r"$\frac{1}{$ & {{ 7 * 7 }}",
    "北京协和医院 مستشفى",
]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        offline = [
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)


@pytest.fixture
def page(browser):
    tab = browser.new_page(viewport={"width": 1200, "height": 900})
    yield tab
    tab.close()


@pytest.fixture
def show(page):
    """Open a run's report. It must ask for nothing else, and Chromium must have no complaint."""

    def open_report(run):
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        url = write_report(run.path).as_uri()
        page.goto(url)
        assert (requests, complaints) == ([url], [])
        assert page.locator("script").count() == 0

    return open_report


def fits_across(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def cells(page, section, name):
    row = page.locator(f"{section} tr", has=page.get_by_text(name, exact=True)).last
    return [text.strip() for text in row.locator("td").all_inner_texts()]


def test_a_finished_run_of_five(page, show, tmp_path):
    run = invent_run(tmp_path, hospitals(5), 30)
    show(run)
    expect(page.locator("h1")).to_have_text("1 of 5 clients is excluded; 1 overstates its size")
    for text in ("Excluded since round 10", "Size overstated", "Synthetic data", "Unsigned"):
        expect(page.get_by_text(text).first).to_be_in_viewport()
    excluded = page.locator(".finding.excluded")
    expect(excluded.locator("dd")).to_contain_text(
        [
            "In rounds 8–30 its updates departed",
            "Strong: over the limit in 23 of 23 rounds from round 8 on",
            "rounds 1–7 are in the model. Those of rounds 8–30 were kept out",
            "It gets",
            "Labels that are swapped",
            f'fedwarden appeal {tmp_path} hospital-1 --reason "WHY"',
        ]
    )
    expect(excluded.get_by_text(WHY_EXCLUDED)).to_be_hidden()
    excluded.get_by_text("The figures behind it").click()
    expect(excluded.get_by_text(WHY_EXCLUDED)).to_be_visible()
    then = run.rounds()[9].clients[0].scores["drift"].value
    expect(excluded.locator(".readings li").nth(1)).to_have_text(f"drift {then:.3g} / 2")
    expect(page.locator(".tiles")).to_contain_text("10.4%")
    expect(page.locator("#metrics .legend li")).to_contain_text(["excluded", "repaired"])
    expect(page.locator("#baselines figcaption")).to_contain_text(["FoolsGold", "STD-NUM-DAGMM"])
    expect(page.locator("#clients .over")).to_have_count(1)
    overstater = run.summary().clients[1]
    assert cells(page, "#sizes", "hospital-2")[1:] == [
        f"{overstater.reported_size:,}",
        f"{overstater.estimated_size:,}",
        f"{overstater.reported_share:.1%}",
        f"{overstater.audited_share:.1%}",
    ]
    assert cells(page, "#replies", "hospital-3")[1:] == ["2", f"rounds 4, 21 {WHY_REFUSED}"]
    assert cells(page, "#replies", "hospital-4")[1:] == ["3", "rounds 5–7"]
    assert cells(page, "#notes", TOO_EARLY)[1] == "rounds 1–2"
    support = sum(run.summary().confusion[3])
    assert cells(page, "#confusion", "V")[-2:] == [str(support), f"{90 / support:.1%}"]
    page.set_viewport_size({"width": 390, "height": 800})
    assert fits_across(page)


def test_an_unusual_client_is_no_alarm_and_every_cut_is_listed(page, show, tmp_path):
    run = RunFolder(tmp_path)
    for number in (1, 2, 3):
        entries = [
            {"name": "paced", "weight": 0.25, "clipped_to": 1.2 - number / 5, "unusual": number > 1},
            {"name": "giant", "weight": 0.5, "reported_size": 800},
            {"name": "plain", "weight": 0.25},
        ]
        usual = {"status": "used", "reported_size": 100, "suspicion": 0.5}
        clients = [ClientRound(node_id=node, **usual | entry) for node, entry in enumerate(entries)]
        run.append(RoundRecord(round=number, clients=clients))
    show(run)
    expect(page.locator("h1")).to_have_text("No client is excluded")
    expect(page.locator(".finding")).to_have_class("finding unusual")
    expect(page.locator(".finding dd")).to_contain_text(
        [
            "rounds 2–3",
            "accused of nothing",
            "to as little as 60.0%",
            "other equipment",
            "strategy.exclude(0,",
        ]
    )
    assert cells(page, "#cuts", "paced")[1:] == ["rounds 2–3, to as little as 60.0%", "–"]
    assert cells(page, "#cuts", "giant")[1:] == ["–", "rounds 1–3, to as little as 62.5%"]
    assert page.locator("#cuts .name").count() == 2


def test_two_hundred_clients_show_the_excluded_on_the_first_screen(page, show, tmp_path):
    show(invent_run(tmp_path, hospitals(200), 20))
    excluded = page.locator("#findings > .excluded .name")
    expect(excluded).to_have_text(hospitals(200)[::10])
    expect(excluded.last).to_be_in_viewport()
    assert page.evaluate("document.body.scrollHeight") < 5000
    page.get_by_text("190 more clients").first.click()
    expect(page.locator("#clients .trace:visible")).to_have_count(200)
    assert fits_across(page)


def test_foreign_text_stays_text(page, show, tmp_path):
    names = [*ODD_NAMES, "x" * 5000, "a\x00\x1b[31m\u202eb", "twin", "twin"]
    run = invent_run(tmp_path / "<i id=planted>", names, 6, tests=ODD_NAMES[2:], classes=ODD_NAMES)
    events = [Event(kind="note", text=text) for text in ODD_NAMES]
    run.append(RoundRecord(round=7, notes=ODD_NAMES, events=events, metrics=dict.fromkeys(ODD_NAMES[2:], 1)))
    show(run)
    assert page.locator("#planted, img").count() == 0
    assert page.title().startswith("<i id=planted>")
    shown = set(page.locator("#clients .name").all_inner_texts())
    assert {*ODD_NAMES, r"a\x00\x1b[31m\u202eb", f"node {2**64 - 9} twin"} < shown
    assert len(shown) == len(names)
    assert fits_across(page)


def test_a_killed_run_is_reported_from_its_rounds(page, show, tmp_path):
    run = invent_run(tmp_path, hospitals(5), 12, tests=["median-du"])
    run.summary_file.unlink()
    run.rounds_file.write_bytes(run.rounds_file.read_bytes()[:-40])
    show(run)
    expect(page.locator("header")).to_contain_text("Unfinished: 11 rounds")
    expect(page.locator(".finding")).to_contain_text(["Excluded since round 4", WHY_OVERSTATED])


def test_a_run_without_defence_vouches_for_nobody(page, show, tmp_path):
    run = RunFolder(tmp_path)
    run.append(RoundRecord(round=1, clients=[ClientRound(node_id=1, name="north", status="used")]))
    clients = [ClientSummary(node_id=1, name="north", attacker=True)]
    run.write_summary(RunSummary(finished=True, rounds=1, defence="none", clients=clients))
    show(run)
    expect(page.locator("h1")).to_have_text("No client was judged")
    expect(page.locator(".notice")).to_contain_text(["Warden was off", "not excluded: north"])
    expect(page.locator("#clients .badge")).to_have_text("Not judged")


def test_a_plug_in_run_shows_its_own_metrics_and_detectors(page, show, tmp_path):
    run = RunFolder(tmp_path)
    client = ClientRound(node_id=1, name="1", status="used", scores={"mine": Score(value=-1, threshold=-2)})
    run.append(
        RoundRecord(round=1, clients=[client], metrics={"eval_loss": 0.25, "auc": 0.9}, notes=["Too few."])
    )
    show(run)
    expect(page.locator("#metrics h2")).to_have_text("eval_loss by round")
    expect(page.locator("#metrics .chart:visible")).to_have_count(2)
    expect(page.locator("#latest-scores .over")).to_have_text("-1 / -2")
    expect(page.locator(".notice")).to_contain_text("Too few.")
    assert page.locator("#confusion").count() == 0
    assert "None" not in page.locator("main").inner_text()


def test_an_open_page_follows_the_run_to_its_end(page, tmp_path):
    run = RunFolder(tmp_path)
    clients = [
        ClientRound(node_id=index, name=name, status="used") for index, name in enumerate(hospitals(30))
    ]
    run.append(RoundRecord(round=1, clients=clients))
    with serve_report(tmp_path, private=True) as url:
        page.goto(url)
        page.locator("#more-clients summary").click()
        clients[0].status = "excluded"
        run.append(RoundRecord(round=2, clients=clients))
        expect(page.locator("h1")).to_have_text("1 of 30 clients is excluded")
        expect(page.locator("#more-clients")).to_have_attribute("open", "")
    expect(page.locator("#connection")).to_contain_text("no longer answers")
    expect(page.locator("header")).to_contain_text("round 2")
