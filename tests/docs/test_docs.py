"""The docs say what the product does."""

import re
import subprocess
import tempfile
from pathlib import Path

import pytest
from blocks import BLOCKS, PAGES, ROOT, RUNS, blocks_in, is_accounted_for
from scene import PATIENCE, Scene


@pytest.fixture
def scene():
    # pytest's own directories are too long for a socket.
    with tempfile.TemporaryDirectory() as directory:
        scene = Scene(Path(directory))
        yield scene
        scene.close()


def test_every_block_is_run_or_says_why_not():
    assert [str(it) for it in BLOCKS if not is_accounted_for(it)] == []


@pytest.mark.parametrize(
    "text",
    [
        "```sh\nls\n```",
        "- In a list:\n  ~~~\n  ls\n  ~~~",
        "<!-- runs with a unicorn -->\n```sh\nls\n```",
        "<!-- runs -->\n```rust\nmain()\n```",
        "<!-- runs in Makefile -->\n```sh\nls --nowhere\n```",
        "<!-- snippet: unknown -->\n```c\nmain();\n```",
        "<!-- not run: -->\n```sh\nls\n```",
    ],
)
def test_a_block_that_nothing_runs_is_found(text):
    (block,) = blocks_in("c.md", text)
    assert not is_accounted_for(block)


@pytest.mark.parametrize("block", [it for it in BLOCKS if RUNS.fullmatch(it.mark)], ids=str)
def test_a_block_runs(block, scene):
    mark = RUNS.fullmatch(block.mark)
    for need in re.split(", | and ", mark["needs"]) if mark["needs"] else ():
        scene.provide(need)
    process = scene.run(block)
    if mark["until"]:
        scene.wait_until(lambda: mark["until"] in scene.output())
    elif mark["reads"]:
        scene.wait_until(scene.streams_in_use)
    else:
        assert process.wait(PATIENCE) == 0
        assert (mark["prints"] or "") in scene.output()
    assert not process.poll()
    assert [it.wait(PATIENCE) for it in scene.producers] == [0] * len(scene.producers)
    if block.language == "console":
        heading = next(line for line in block.code.splitlines() if not line.startswith("$ "))
        assert heading.split() in [line.split() for line in scene.output().splitlines()]


def test_the_camera_sites_blocks_run_together(scene):
    scene.provide("a camera")
    scene.provide("stand-ins")
    processes = [scene.run(it) for it in BLOCKS if it.mark == "runs in the camera site"]
    streams = {"cam0", "cam0.boxes", "cam0.h264", "cam0.sound"}
    scene.wait_until(lambda: scene.streams_in_use() == streams)
    scene.wait_until(lambda: (scene.directory / "cam0.mkv").stat().st_size)
    assert [it.poll() for it in processes] == [None] * 4


def test_every_make_target_is_real():
    rules = re.findall(r"^([a-z0-9 -]+):", (ROOT / "Makefile").read_text(), re.M)
    text = "".join(page.read_text() for page in PAGES)
    code = "\n".join([*re.findall(r"`(make [^`]+)`", text), *(it.code for it in BLOCKS)])
    named = "".join(re.findall(r"(?:^|&& |sudo )make((?: [a-z][a-z0-9-]*)+)", code, re.M)).split()
    assert "install" in named
    assert set(named) <= set(" ".join(rules).split())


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
    files += ROOT.glob("crates/python/cudaipc/*.py")
    source = re.sub(r"\\\n\s*", "", "".join(file.read_text() for file in files))
    cells = re.findall(r"^\| (`.+?`) \|", (ROOT / "docs/troubleshooting.md").read_text(), re.M)
    keys = re.findall("`([^`]+)`", "".join(cells))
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
