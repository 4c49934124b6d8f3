//! Running passes where their output is: bringing the sources there, and ordering the GPU's work.

use cudaipc::cuda::{Context, Stream};
use cudaipc::unstable::{order_after_context, order_before_context};
use cudaipc::{Layout, Result, View};

use crate::pool::{Pool, Pooled};
use crate::table::Pass;
use crate::{Source, cpu, gpu};

/// What a converter keeps from call to call.
#[derive(Default)]
pub struct Engine {
    pass: Pass,
    scratch: cpu::Scratch,
    planes: Vec<View>,
    /// For copies of sources, and for large passes.
    pool: Pool,
    own_stream: Option<Stream>,
    /// The sources that have been uploaded or downloaded.
    pub copies: u64,
}

/// One call's work, once its sources are in reach.
pub struct Run<'a> {
    /// Those of each source, in order.
    pub planes: &'a [View],
    pub pass: &'a mut Pass,
    scratch: &'a mut cpu::Scratch,
    pool: &'a Pool,
    /// Where the kernel is queued, and the caller's stream if it is that.
    gpu: Option<(&'a Stream, Option<&'a Stream>)>,
}

impl Run<'_> {
    /// Runs or queues the pass.
    ///
    /// # Safety
    /// Its sources must be this run's planes, and its target must be valid for writing, on the
    /// device that the run is for, until it has ended.
    pub unsafe fn execute(&mut self) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe {
            match self.gpu {
                Some((stream, callers)) => gpu::launch(self.pass, stream, self.pool, callers)?,
                None => cpu::run(self.pass, self.scratch),
            }
        }
        Ok(())
    }
}

impl Engine {
    /// Calls `work` for an output in `context`, or on the host. GPU work is queued on `stream`, or
    /// with none, behind all earlier work in the context and ahead of all later work.
    pub fn run<'a>(
        &mut self,
        sources: impl Iterator<Item = &'a Source<'a>> + Clone,
        context: Option<&Context>,
        stream: Option<&Stream>,
        work: impl FnOnce(&mut Run<'_>) -> Result<()>,
    ) -> Result<()> {
        let Some(context) = context else {
            let _copies = self.fetch(sources, None, stream)?;
            return work(&mut self.start(None));
        };
        let _entered = context.enter()?;
        let queue = self.queue(context, stream)?;
        let outcome = self
            .fetch(sources, Some(&queue), stream)
            .and_then(|_copies| work(&mut self.start(Some((&queue, stream)))));
        // Some of the work may have been queued even if the rest has failed.
        let ordered = if stream.is_none() { order_before_context(&queue) } else { Ok(()) };
        outcome.and(ordered.map_err(Into::into))
    }

    fn start<'a>(&'a mut self, gpu: Option<(&'a Stream, Option<&'a Stream>)>) -> Run<'a> {
        let Self { planes, pass, scratch, pool, .. } = self;
        Run { planes, pass, scratch, pool, gpu }
    }

    /// The caller's stream, or else our own, behind all work in the context.
    fn queue(&mut self, context: &Context, stream: Option<&Stream>) -> Result<Stream> {
        if let Some(stream) = stream {
            return check_context("the stream", stream.context(), context).map(|()| stream.clone());
        }
        let own = self.own_stream.take().filter(|own| own.context() == context);
        let own = self.own_stream.insert(own.map_or_else(|| Stream::new(context), Ok)?);
        order_after_context(own)?;
        Ok(own.clone())
    }

    /// Finds each source's planes for the GPU of `queue`, or for the CPU. Those that are out of
    /// reach are copied into the memory that is returned, and those copies have ended.
    fn fetch<'a>(
        &mut self,
        sources: impl Iterator<Item = &'a Source<'a>> + Clone,
        queue: Option<&Stream>,
        stream: Option<&Stream>,
    ) -> Result<Option<Pooled>> {
        let context = queue.map(Stream::context);
        let in_place = |source: &Source<'_>| match context {
            Some(_) => source.on_gpu.map(|(planes, _)| planes),
            None => source.on_host,
        };
        // With this pitch, a copy of NV12 is aligned for the kernel's fastest method.
        let layout = |source: &Source<'_>| Layout::pitched(source.format.extents(), 2);
        let size = |source: &Source<'_>| layout(source).size(source.format.extents());

        let mut bytes = 0;
        for source in sources.clone() {
            if let (Some((_, theirs)), Some(ours)) = (source.on_gpu, context) {
                check_context("a frame", theirs, ours)?;
            }
            bytes += if in_place(source).is_none() { size(source) } else { 0 };
        }
        let memory = (bytes > 0).then(|| self.pool.take(context, bytes, stream)).transpose()?;

        self.planes.clear();
        let mut offset = 0;
        for source in sources {
            if let Some(planes) = in_place(source) {
                self.planes.push(planes);
                continue;
            }
            let start = memory.as_ref().expect("its size was counted").start().plus(offset);
            let to = View::new(start, &layout(source));
            let (from, queue) = match source.on_gpu {
                Some((planes, context)) => (planes, self.queue(context, stream)?),
                None => source.on_host.zip(queue.cloned()).expect("it is an upload"),
            };
            // SAFETY: both sides hold the planes, and the copy has ended before this returns.
            let copied =
                unsafe { cudaipc::copy(&from, &to, source.format.extents(), Some(&queue)) };
            queue.synchronize()?;
            copied?;
            self.planes.push(to);
            self.copies += 1;
            offset += size(source);
        }
        Ok(memory)
    }
}

fn check_context(what: &str, theirs: &Context, ours: &Context) -> Result<()> {
    if theirs == ours {
        return Ok(());
    }
    Err(invalid!(
        "{what} is in {theirs:?}, but the conversion is in {ours:?}; keep the frames, the output \
         and the stream of one call on one GPU, and in one context"
    ))
}
