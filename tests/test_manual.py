"""The manual's links lead somewhere, and it leaves out no page and no metric."""
import re

from rig.process import TOP

README, DOCS = TOP / "README.md", sorted((TOP / "docs").glob("*.md"))


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def links(page):
    return re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page))


def anchors(page):
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
            for title in re.findall(r"(?m)^#+ (.*)", prose(page))}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in README, TOP / "CHANGELOG.md", *DOCS:
        for name, anchor in links(page):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []


def test_the_readme_links_every_page():
    assert set(DOCS) - {TOP / name for name, _ in links(README)} == set()


def test_every_metric_is_in_the_manual():
    metrics = {name for top in ("agent", "provisioner", "lib") for path in (TOP / top).rglob("*.c")
               for name in re.findall(r'"diskwarden_(\w+)",\s+METRIC_', path.read_text())}
    named = {word.removeprefix("diskwarden_") for page in DOCS
             for word in re.findall(r"`(\w+)`", prose(page))}
    assert {"volumes", "lun_up", "csi_calls_total"} <= metrics
    assert metrics - named == set()
