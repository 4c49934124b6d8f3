//! The snippet of `docs/convert.md`. The tests of the docs check that it is the same here.

use cudaipc::{Accepts, Allocator, Result};
use cudaipc_convert::{Call, Converter, Dtype, Fit, Options, Source};

use crate::subscribers::delivered;
use crate::{Picture, video};

#[test]
fn the_snippet_makes_a_batch_and_maps_a_box_back() -> Result<()> {
    let picture = Picture::noise(video("NV12", [64, 32], ""), 0);
    let frames =
        [None, Some(delivered(&picture, Allocator::host(), Vec::new(), Accepts::Anything)?.0)];
    let [x1, y1, x2, y2] = [0.0, 160.0, 320.0, 320.0];

    let mut options = Options::default();
    (options.width, options.height) = (Some(640), Some(640));
    (options.dtype, options.fit) = (Dtype::Float16, Fit::Letterbox);
    let mut to_input = Converter::new(options)?;

    let sources: Vec<_> = frames.iter().map(|it| it.as_ref().map(Source::from_frame)).collect();
    let batch = to_input.convert(&sources, Call::default())?; // N x 3 x 640 x 640 at batch.start()
    let in_frame = batch.to_frame(0, [x1, y1, x2, y2])?; // a box of row 0, in its frame's pixels

    assert_eq!((batch.shape(), in_frame), ([1, 3, 640, 640], [0.0, 0.0, 32.0, 16.0]));
    Ok(())
}
