//! Running one test over system memory and over `CUDAMemory`.

use std::sync::OnceLock;

use gst::prelude::*;

use super::{KEEP, Local, Socket, eventually};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Host,
    Gpu,
}

/// Makes each function a test in a `host` module, and an ignored one in a `gpu` module.
macro_rules! on_host_and_gpu {
    ($($(#[$doc:meta])* fn $name:ident($memory:ident: Memory) $body:block)+) => {
        $($(#[$doc])* fn $name($memory: Memory) $body)+

        mod host {
            $(#[test]
            fn $name() {
                crate::support::init();
                super::$name(super::Memory::Host)
            })+
        }

        mod gpu {
            $(#[test]
            #[ignore = "needs a GPU"]
            fn $name() {
                crate::support::init();
                super::$name(super::Memory::Gpu)
            })+
        }
    };
}

pub(crate) use on_host_and_gpu;

impl Memory {
    /// Any raw video in this memory.
    pub fn caps(self) -> &'static str {
        match self {
            Self::Host => "video/x-raw",
            Self::Gpu => "video/x-raw(memory:CUDAMemory)",
        }
    }

    /// Elements that take system memory and give this.
    pub fn upload(self) -> &'static str {
        match self {
            Self::Host => "identity",
            Self::Gpu => "cudaupload ! video/x-raw(memory:CUDAMemory) ! identity",
        }
    }

    /// Elements that make small pictures, no two in a row alike.
    pub fn camera(self, properties: &str) -> String {
        format!(
            "videotestsrc name=camera pattern=ball {properties} ! \
             video/x-raw,format=NV12,width=64,height=48,framerate=50/1 ! {}",
            self.upload()
        )
    }

    /// A pipeline that is not started yet. A CUDA context is slow to make, so all producers share
    /// one, and all consumers another.
    pub fn pipeline(self, description: &str) -> Local {
        static CONTEXTS: [OnceLock<gst::Context>; 2] = [OnceLock::new(), OnceLock::new()];
        let local = Local::new(description);
        if self == Self::Gpu {
            let context = &CONTEXTS[usize::from(description.contains("rscudaipcsink"))];
            local.pipeline.set_context(context.get_or_init(new_context));
        }
        local
    }

    pub fn play(self, description: &str) -> Local {
        self.pipeline(description).started()
    }

    /// A source with those properties, whose frames wait in `out`. It is not started yet.
    pub fn consumer(self, socket: &Socket, properties: &str) -> Local {
        self.pipeline(&format!("{} {properties} ! {} ! {KEEP}", socket.source(), self.caps()))
    }

    pub fn consume(self, socket: &Socket, properties: &str) -> Local {
        self.consumer(socket, properties).started()
    }
}

fn new_context() -> gst::Context {
    let maker = Local::play("videotestsrc num-buffers=1 ! cudaupload ! fakesink");
    eventually("cudaupload makes a context", || {
        let contexts = maker.messages(|message| match message {
            gst::MessageView::HaveContext(made) => Some(made.context()),
            _ => None,
        });
        contexts.into_iter().next()
    })
}
