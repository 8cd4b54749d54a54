"""Helpers that run the real server with default settings and measure it."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

import psutil

from tests.benchmarks import baselines
from tests.support.installation import Installation
from tests.support.prerequisites import ROOT

RESTRICT_TOOLS_SCRIPT = """
from tools_app.access.grants import grant_permissions, revoke_permissions
from audit_app.recording import Actor
sales = Group.objects.get(name="Sales")
revoke_permissions(sales, Tool.objects.all(), Actor.for_system())
grant_permissions(sales, Tool.objects.filter(name__in={names}), Actor.for_system())
"""


@contextlib.contextmanager
def run_demo_site(model_url="", **environment):
    environment |= {"OPENAI_BASE_URL": model_url, "OPENAI_MODEL": baselines.MODEL * bool(model_url)}
    environment |= {"AGENTPLATFORM_APPS": "tests.benchmarks.notes", "PYTHONPATH": str(ROOT)}
    with tempfile.TemporaryDirectory() as directory:
        site = Installation(Path(directory), **environment)
        with site.run_server():
            pass  # Restart: migrating and loading the demo data add about 20 MB to the process.
        with site.run_server():
            yield site


def restrict_sales_tools(site, *tools):
    site.run("shell", "-c", RESTRICT_TOOLS_SCRIPT.format(names=list(tools)))


def get_cpu_seconds(site):
    """Return the user and system CPU time of the server process, over all its threads."""
    return sum(psutil.Process(site.process.pid).cpu_times()[:2])


def measure_cpu_ms(site, function, repeat_count):
    cpu_start = get_cpu_seconds(site)
    for index in range(repeat_count):
        function(index)
    return (get_cpu_seconds(site) - cpu_start) * 1000 / repeat_count


def run_baseline(name, *options):
    """Run baselines.py for `name` in its own environment, and return its table rows as dicts."""
    command = ["uv", "run", "-q", "--script", baselines.__file__, *options, f"--peers={name}"]
    header, _separator, *rows = (
        [cell.strip() for cell in line.strip("|").split("|")]
        for line in subprocess.check_output(command, text=True).strip().splitlines()
    )
    return [dict(zip(header, row, strict=True)) for row in rows]


def format_ratio(value, baseline):
    return f"{value / baseline:.2f}"
