import re

from django.utils.text import slugify

from tests.support.prerequisites import ROOT


def test_documented_environment_variables_match_settings():
    settings_source = "".join(
        path.read_text("utf-8") for path in ROOT.glob("agentplatform/settings/*.py")
    )
    used_names = re.findall(r'(?:env\.\w+|read_timeout)\(\s*"(\w+)"', settings_source)
    documented_names = re.findall(
        r"^\| `([A-Z0-9_]+)`", (ROOT / "docs/settings.md").read_text("utf-8"), re.M
    )
    assert sorted(used_names) == sorted(documented_names)


def test_internal_links_resolve():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
                assert anchor in map(slugify, headings), f"{page.name}: {name}#{anchor}"
