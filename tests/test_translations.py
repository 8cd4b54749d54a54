"""The message catalogs are complete, and each .mo file matches its .po file."""

import ast
import gettext
import re
import shutil
import sys
from pathlib import Path

import pytest
import unfold
from django.utils import translation

from tests.support.installation import Installation
from tests.support.prerequisites import ROOT, require_dependency
from tests.support.sample_requests import BUILT_IN_MODULE_PATTERN
from tools_app.definitions.registry import get_first_sentence, registry

CATALOG_DIRECTORY = Path("agentplatform/locale/zh_Hans/LC_MESSAGES")
CATALOGS = [CATALOG_DIRECTORY / "django.po", CATALOG_DIRECTORY / "djangojs.po"]
PACKAGES = ["agentplatform", "tools_app", "templates_app", "audit_app"]
UPDATE_HINT = "Run: uv run manage.py update_catalogs"
PO_FIELD_PATTERN = re.compile(r'^(msg\S+) ((?:".*"\n?)+)', re.M)
PLACEHOLDER_PATTERN = re.compile(r"%(?:\(\w+\))?[sdrg]|\{\{ \w+ \}\}|\$?\{\w*\}|</?(?:a|code)\b")
IDENTIFIER_PATTERN = re.compile(r"(?<![%(\w])[a-zA-Z]+_\w+", re.A)


def parse_catalog(catalog):
    """Return {key: (source, translation)} for a .po file, with the keys that gettext uses."""
    messages = {}
    for block in catalog.read_text("utf-8").split("\n\n")[1:]:
        fields = {
            name: ast.literal_eval(f"({text})") for name, text in PO_FIELD_PATTERN.findall(block)
        }
        key = "\x04".join(fields[name] for name in ("msgctxt", "msgid") if name in fields)
        if "msgid_plural" in fields:
            messages[key, 0] = fields["msgid_plural"], fields["msgstr[0]"]
        else:
            messages[key] = fields["msgid"], fields["msgstr"]
    return messages


def is_translated(text):
    with translation.override("zh-hans"):
        return translation.gettext(text) != text


def test_catalogs_match_extracted_strings(tmp_path):
    require_dependency(shutil.which("xgettext"), "GNU gettext")
    for name in (*PACKAGES, "static"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "manage.py", tmp_path)
    Installation(tmp_path, [sys.executable, "manage.py"]).run("update_catalogs")
    for catalog in CATALOGS:
        assert parse_catalog(tmp_path / catalog) == parse_catalog(ROOT / catalog), UPDATE_HINT


@pytest.mark.parametrize("catalog", CATALOGS, ids=lambda path: path.name)
def test_every_string_is_translated_and_compiled(catalog):
    assert not re.search(r"^#,.*fuzzy", (ROOT / catalog).read_text("utf-8"), re.M)
    translations = {
        key: chinese for key, (_english, chinese) in parse_catalog(ROOT / catalog).items()
    }
    assert [key for key, chinese in translations.items() if not chinese] == []
    with (ROOT / catalog).with_suffix(".mo").open("rb") as file:
        compiled = gettext.GNUTranslations(file)._catalog
    del compiled[""]
    assert compiled == translations, UPDATE_HINT


@pytest.mark.parametrize("catalog", CATALOGS, ids=lambda path: path.name)
def test_translations_keep_placeholders_and_identifiers(catalog):
    for key, (english, chinese) in parse_catalog(ROOT / catalog).items():
        assert sorted(PLACEHOLDER_PATTERN.findall(chinese)) == sorted(
            PLACEHOLDER_PATTERN.findall(english)
        )
        if not str(key).startswith("outcome\x04"):
            assert set(IDENTIFIER_PATTERN.findall(english)) <= set(
                IDENTIFIER_PATTERN.findall(chinese)
            )


def test_no_gettext_call_is_inside_an_f_string():
    """xgettext does not extract such calls, so the tests above would miss them."""
    locations = [
        f"{path}:{call.lineno}"
        for package in PACKAGES
        for path in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.JoinedStr)
        for call in ast.walk(node)
        if isinstance(call, ast.Call) and re.fullmatch(r"_|\w*gettext\w*", ast.unparse(call.func))
    ]
    assert locations == []


def test_admin_theme_strings_are_translated():
    templates = Path(unfold.__file__).with_name("templates").rglob("*.html")
    translate_tag = re.compile(r"""\{% trans(?:late)? (["'])(.+?)\1""")
    theme_strings = {
        text for path in templates for _, text in translate_tag.findall(path.read_text("utf-8"))
    }
    assert "Type to search" in theme_strings
    assert [text for text in theme_strings if not is_translated(text)] == []


def test_built_in_tool_descriptions_are_translated(site):
    built_in_specs = [
        spec
        for spec in registry.values()
        if BUILT_IN_MODULE_PATTERN.match(spec.function.__module__)
    ]
    sentences = [get_first_sentence(spec.description) for spec in built_in_specs]
    assert sentences and [text for text in sentences if not is_translated(text)] == []
