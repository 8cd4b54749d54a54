"""pyproject.toml declares what the source imports, and commands import only what they need."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from tests.support.installation import Installation
from tests.support.prerequisites import ROOT

PACKAGES = ("agentplatform", "tools_app", "templates_app", "audit_app")
# Loaded dynamically, through a settings string or by zoneinfo.
NOT_IMPORTED = {"channels-redis", "django-storages", "tzdata"}
SLOW_MODULES = {"aiohttp", "botocore", "dbos", "httpx2", "mcp", "numpy", "openai", "weasyprint"}
# Simulates an installation without the s3 extra.
WITHOUT_S3_SCRIPT = (
    "import sys; sys.modules.update(dict.fromkeys(['boto3', 'botocore', 'storages']));"
    "import agentplatform.cli; agentplatform.cli.main()"
)


def normalize_name(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def find_imported_modules():
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


def test_declared_dependencies_match_imports():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    declared = [*project["dependencies"], *project["optional-dependencies"]["s3"]]
    distributions = packages_distributions()
    modules = set(find_imported_modules()) - sys.stdlib_module_names - set(PACKAGES)
    imported = {normalize_name(distributions[module][0]) for module in modules}
    assert imported | NOT_IMPORTED == set(map(normalize_name, declared))


def test_commands_do_not_resolve_slow_lazy_imports(tmp_path):
    script = "import sys, agentplatform.hosting.bootstrap; print(*sys.modules)"
    loaded_modules = (
        Installation(tmp_path).run("shell", "--no-imports", "-c", script).stdout.split()
    )
    assert "django" in loaded_modules and SLOW_MODULES.isdisjoint(loaded_modules)


def test_s3_storage_without_the_extra_reports_missing_extra(tmp_path):
    installation = Installation(tmp_path, [sys.executable, "-c", WITHOUT_S3_SCRIPT])
    installation.run("verify_audit")
    installation.environment["AGENTPLATFORM_STORAGE_URL"] = "s3://key:secret@bucket/files"
    assert "requires the s3 extra" in installation.run("verify_audit", expect_success=False).stderr
