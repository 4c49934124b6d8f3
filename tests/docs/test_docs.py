"""The docs say what the product does. A comment before a code block marks it as one to run."""

import importlib.util
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PATIENCE = 60


def blocks(marker):
    pattern = re.compile(rf"^<!-- {marker} -->\n```\w+\n(.*?)^```", re.M | re.S)
    found = [(page.name, code) for page in PAGES for code in pattern.findall(page.read_text())]
    assert found
    return [pytest.param(code, id=name) for name, code in found]


@pytest.fixture
def directory():
    # pytest's own directories are too long for a socket.
    with tempfile.TemporaryDirectory() as directory:
        yield directory


@pytest.mark.parametrize("code", blocks("runs"))
def test_launch_lines_run(code, directory):
    script = code.replace("/tmp/", f"{directory}/") + "wait $!\n"
    subprocess.run(["timeout", str(PATIENCE), "bash", "-ec", script], check=True)


@pytest.mark.parametrize("code", blocks("runs with a producer"))
def test_python_snippets_read_a_stream(code, directory):
    if not importlib.util.find_spec("torch"):
        code = code.replace("torch", "numpy")  # It has the same from_dlpack.
    pipeline = (
        "videotestsrc num-buffers=5 ! video/x-raw,format=RGB ! rscudaipcsink delivery=lossless "
        f"wait-for-subscribers=1 sync=false address={directory}/cam0"
    )
    launch = ["timeout", str(PATIENCE), "gst-launch-1.0", "-q", *pipeline.split()]
    with subprocess.Popen(launch) as producer:
        code = code.replace("/tmp/", f"{directory}/")
        subprocess.run([sys.executable, "-c", code], check=True, timeout=PATIENCE)
    assert producer.returncode == 0


@pytest.mark.parametrize("element", ["rscudaipcsink", "rscudaipcsrc"])
def test_every_launch_line_uses_real_properties(element):
    described = subprocess.check_output(["gst-inspect-1.0", element], text=True)
    real = set(re.findall(r"^  ([a-z-]+) *: ", described, re.M))
    text = "".join(page.read_text() for page in PAGES)
    settings = re.findall(rf"{element}((?: [a-z-]+=\S+)+)", text)
    used = set(re.findall(r" ([a-z-]+)=", "".join(settings)))
    assert "address" in used
    assert used <= real


def test_troubleshooting_is_keyed_by_real_messages():
    files = [*ROOT.glob("src/**/*.rs"), *ROOT.glob("crates/*/src/**/*.rs")]
    source = re.sub(r"\\\n\s*", "", "".join(file.read_text() for file in files))
    keys = re.findall(r"^\| `([^`]+)` \|", (ROOT / "docs/troubleshooting.md").read_text(), re.M)
    assert keys
    assert [key for key in keys if key not in source] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
