"""Results come back on the frames that they were made of."""

from __future__ import annotations

import asyncio
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from support import PATIENCE, join, output_of, wait_until

import cudaipc

PICTURE = np.zeros((40, 80), "uint8")
SINK = "rscudaipcsink delivery=lossless sync=false"


def box(x: int) -> dict[str, Any]:
    return {"region-of-interest": {"x": x, "y": 2, "width": 4, "height": 6}}


def lefts(frame: cudaipc.Frame) -> list[int]:
    return [it["x"] for it in frame.metas.get("region-of-interest", [])]


class Site:
    """A camera, a detector that reads it, and a viewer that joins the two."""

    def __init__(self, pair: Any, address: str, width: int | None = None, **options: Any) -> None:
        self.camera, self.detector = pair(format="GRAY8", subscriber={"width": width})
        self.results = cudaipc.Publisher(f"{address}.boxes", delivery="lossless")
        options = {"results": [self.results.address], "timeout": PATIENCE, **options}
        self.viewer = join(self.camera, cudaipc.Subscriber(address, **options))

        def has_joined() -> bool:
            with pytest.raises(TimeoutError):
                self.viewer.receive(timeout=0.01)
            return bool(self.results.stats().subscribers)

        wait_until(has_joined)

    def shoot(self) -> cudaipc.Frame:
        self.camera.send(PICTURE)
        return self.detector.receive()


def test_each_result_is_on_its_frame_and_no_pixel_is_copied(pair: Any, address: str) -> None:
    site = Site(pair, address, results_timeout=None)
    for number in range(40):
        seen = site.shoot()
        assert site.results.send_results(seen, box(number)) == number
        frame = site.viewer.receive()
        assert (frame.id, lefts(frame), frame.memory) == (seen.id, [number], "host")
    stats = site.viewer.stats()
    assert (stats.results_joined, stats.results_missing, stats.copies) == (40, 0, {})


@pytest.mark.parametrize(("hold", "skipped"), [(False, []), (True, [1])])
def test_a_skipped_frame_goes_on_once_that_is_known(
    pair: Any, address: str, hold: bool, skipped: list[int]
) -> None:
    site = Site(pair, address, results_timeout=10 * PATIENCE, results_hold=hold)
    first, _, third = site.shoot(), site.shoot(), site.shoot()
    site.results.send_results(first, box(1))
    assert lefts(site.viewer.receive()) == [1]
    with pytest.raises(cudaipc.TimedOutError):
        site.viewer.receive(timeout=0.01)
    site.results.send_results(third, {})
    assert [lefts(site.viewer.receive()) for _ in range(2)] == [skipped, []]
    assert (site.viewer.stats().results_joined, site.viewer.stats().results_missing) == (2, 1)


def test_a_late_result_is_counted_and_lands_on_no_other_frame(pair: Any, address: str) -> None:
    site = Site(pair, address, results_timeout=0.01)
    seen = site.shoot()
    assert lefts(site.viewer.receive()) == []
    site.results.send_results(seen, box(1))
    site.shoot()
    assert lefts(site.viewer.receive()) == []
    assert (site.viewer.stats().results_late, site.viewer.stats().results_missing) == (1, 2)


def test_the_video_outlives_its_analytics(pair: Any, address: str) -> None:
    site = Site(pair, address, results_timeout=10 * PATIENCE, results_hold=True)
    site.results.send_results(site.shoot(), box(1))
    assert lefts(site.viewer.receive()) == [1]
    site.results.fail("out of memory")
    site.shoot()
    assert lefts(site.viewer.receive()) == []


def test_boxes_of_a_scaled_and_pickled_frame_are_in_the_viewers_pixels(
    pair: Any, address: str
) -> None:
    site = Site(pair, address, width=40, results_timeout=None)
    site.results.send_results(pickle.loads(pickle.dumps(site.shoot().copy())), box(10))
    (found,) = site.viewer.receive().metas["region-of-interest"]
    assert found == {"x": 20, "y": 4, "width": 8, "height": 12}


def test_a_result_wakes_a_task_and_a_batch(pair: Any, address: str) -> None:
    site = Site(pair, address, results_timeout=None)

    async def view() -> cudaipc.Frame:
        loop = asyncio.get_running_loop()
        loop.call_later(0.05, site.results.send_results, site.shoot(), box(1))
        return await site.viewer.receive_async()

    assert lefts(asyncio.run(view())) == [1]
    site.results.send_results(site.shoot(), box(2))
    assert lefts(next(cudaipc.batches([site.viewer]))[0]) == [2]


@pytest.mark.parametrize("form", [str, Path, lambda it: f" {it} ,", lambda it: (Path(it),)])
def test_results_are_named_in_any_form(pair: Any, address: str, form: Any) -> None:
    site = Site(pair, address, results=form(f"{address}.boxes"), results_timeout=None)
    site.results.send_results(site.shoot(), box(1))
    assert lefts(site.viewer.receive()) == [1]


def test_misuse_is_named(pair: Any, address: str) -> None:
    site = Site(pair, address)
    frame = site.shoot()
    with pytest.raises(ValueError, match="a stream of their own"):
        site.camera.send_results(frame, {})
    with pytest.raises(TypeError, match="a received frame"):
        site.results.send_results(PICTURE, {})
    with pytest.raises(ValueError, match="no number for 'y'"):
        site.results.send_results(frame, {"region-of-interest": {"x": 1}})
    site.results.send_results(frame, box(1))
    with pytest.raises(cudaipc.RefusedError, match="name it in results="):
        cudaipc.Subscriber(site.results.address).receive(PATIENCE)
    result = cudaipc.Subscriber(site.results.address, media="any").receive(PATIENCE)
    assert (result.id, lefts(result), bytes(result)) == (frame.id, [1], b"")


def test_a_pipeline_joins_what_python_finds(address: str, launch: Any) -> None:
    boxes, joined = f"{address}.boxes", f"{address}.joined"
    launch(f"videotestsrc num-buffers=12 ! {SINK} wait-for-subscribers=2 address={address}")
    launch(
        f"rscudaipcsrc is-live=false address={address} results={boxes} results-timeout=-1 ! "
        f"{SINK} wait-for-subscribers=1 address={joined}"
    )
    with cudaipc.Publisher(boxes, delivery="lossless") as results:
        results.wait_for_subscribers(timeout=PATIENCE)
        expected = {}
        for frame in cudaipc.Subscriber(address, timeout=PATIENCE):
            results.send_results(frame, box(frame.sequence))
            expected[frame.id] = [frame.sequence]
        got = {it.id: lefts(it) for it in cudaipc.Subscriber(joined, timeout=PATIENCE)}
    assert got == expected and len(got) == 12


def test_python_joins_a_pipelines_results(pair: Any, address: str, launch: Any) -> None:
    camera, viewer = pair(format="GRAY8")
    boxes = f"{address}.boxes"
    analytics = launch(
        f"rscudaipcsrc address={address}.marked ! {SINK} metas-only=true address={boxes}"
    )
    joined = cudaipc.Subscriber(address, results=[boxes], results_timeout=None, timeout=PATIENCE)
    join(camera, joined)
    camera.send(PICTURE)
    with cudaipc.Publisher(f"{address}.marked", delivery="lossless") as marked:
        marked.send(PICTURE[::2, ::2], like=viewer.receive(), metas=box(5))
        assert lefts(joined.receive()) == [10]
        joined.close()
    output_of(analytics)
