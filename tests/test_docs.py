import re
import subprocess
import sys
from pathlib import Path

import pytest

import hpccpm
from docs import write_settings

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_settings_page_is_current():
    assert write_settings.PAGE.read_text() == write_settings.page(), "run python -m docs.write_settings"


def test_the_cpm_pages_examples_find_the_planted_effect():
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "cpm.md").read_text(), re.S)), names)
    assert names["result"].p_corrected.sel(model="combined", metric="r") < 0.01


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_the_readme_lists_the_page(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[0].read_text()


def test_every_export_loads_and_none_is_loaded_early():
    assert all(callable(getattr(hpccpm, name)) for name in hpccpm.__all__)
    check = "import sys, hpccpm; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
