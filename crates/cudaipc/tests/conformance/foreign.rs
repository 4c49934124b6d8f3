//! Lending `cuMemAlloc` memory that the application allocated itself.

use std::sync::Arc;

use cudaipc::unstable::Exports;
use cudaipc::{Delivery, Layout, Plane};
use cudaipc_soak::gpu::{self, Buffer};
use cudaipc_soak::{Producer, Result, until};

use crate::scene::Scene;

/// Publishes a frame that starts `skip` bytes into `buffer`.
fn lend(
    producer: &mut Producer,
    exports: &mut Exports,
    buffer: &Arc<Buffer>,
    skip: usize,
) -> Result {
    let (region, start) =
        exports.region_at(&gpu::primary()?, buffer.start().plus(skip).address())?;
    let packed = Layout::packed(producer.format.extents());
    let planes = packed.planes().iter().map(|it| Plane { offset: start + it.offset, ..*it });
    producer.publish_in(region, Layout::new(planes)?, buffer.clone())
}

pub fn foreign_memory_is_lent_in_place_and_opened_once(scene: &Scene) -> Result {
    let mut producer = scene.producer(Delivery::Lossless)?;
    let mut consumer = scene.remote_consumer("")?;
    let mut exports = Exports::default();
    // The driver packs the small ones into one block, which it shares whole.
    let buffers = [200_000, 200_000, 4 << 20].map(|len| Buffer::new(&gpu::primary()?, len));
    let buffers: Vec<_> = buffers.into_iter().map(|it| it.map(Arc::new)).collect::<Result<_>>()?;
    for (index, buffer) in buffers.iter().cycle().take(12).enumerate() {
        until("the loan is back", || Arc::strong_count(buffer) == 1)?;
        lend(&mut producer, &mut exports, buffer, index * 1000)?;
        assert_eq!(consumer.ask("take")?.number("mapped")?, 3.min(index as u64 + 1));
    }
    Ok(())
}

pub fn foreign_memory_that_is_freed_and_allocated_again_is_a_new_region(scene: &Scene) -> Result {
    let mut producer = scene.producer(Delivery::Lossless)?;
    let mut consumer = scene.remote_consumer("")?;
    let mut exports = Exports::default();
    for (round, len) in (1..).zip([4 << 20, 4 << 20, 4 << 20, 200_000, 200_000, 400_000]) {
        let buffer = Arc::new(Buffer::new(&gpu::primary()?, len)?);
        lend(&mut producer, &mut exports, &buffer, 0)?;
        assert_eq!(consumer.ask("take")?.number("mapped")?, round);
        producer.publisher.restart(|_| false);
        until("the loan is back", || Arc::strong_count(&buffer) == 1)?;
    }
    until("the freed regions are retired", || producer.publisher.stats().regions == 1)
}
