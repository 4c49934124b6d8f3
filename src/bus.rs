//! The one place where failures and warnings become bus messages.

use std::collections::HashSet;
use std::fmt::Display;

use cudaipc::{Copies, printable};
use gst::prelude::*;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Core(#[from] cudaipc::Error),
    /// The frames are not in a form that can be used.
    #[error("{0}")]
    Format(String),
    /// A property forbids what is needed.
    #[error("{0}")]
    Settings(String),
    /// GStreamer refused something that should work.
    #[error("GStreamer could not {0}; run with GST_DEBUG=2 to see why")]
    Library(&'static str),
    /// No failure: the pad is flushing, or downstream has said why it takes no more.
    #[error("{0}")]
    Flow(#[from] gst::FlowError),
}

impl From<cudaipc::cuda::DriverError> for Error {
    fn from(error: cudaipc::cuda::DriverError) -> Self {
        Self::Core(error.into())
    }
}

impl Error {
    fn to_glib(&self) -> glib::Error {
        use cudaipc::Error as Core;
        use gst::{ResourceError as Resource, StreamError as Stream};

        let text = printable(&self.to_string());
        let resource = match self {
            Self::Format(_) | Self::Core(Core::NotNegotiated { .. }) => {
                return glib::Error::new(Stream::Format, &text);
            }
            Self::Core(Core::Address { .. } | Core::Invalid(_) | Core::Unsupported { .. })
            | Self::Settings(_) => Resource::Settings,
            Self::Core(Core::AddressInUse(_)) => Resource::Busy,
            Self::Core(Core::AccessDenied(_) | Core::Refused(_)) => Resource::NotAuthorized,
            Self::Core(Core::NoDriver(_) | Core::NoDevice(_) | Core::NoPublisher { .. }) => {
                Resource::NotFound
            }
            Self::Core(Core::Protocol(_) | Core::Disconnected { .. }) => Resource::Read,
            Self::Core(Core::Driver(error)) if error.is_out_of_memory() => Resource::NoSpaceLeft,
            _ => Resource::Failed,
        };
        glib::Error::new(resource, &text)
    }

    /// Posts the error, unless it is none, and gives the flow that it stands for.
    pub fn post(self, element: &impl IsA<gst::Element>) -> gst::FlowError {
        match self {
            Self::Flow(flow) => flow,
            Self::Core(cudaipc::Error::Interrupted) => gst::FlowError::Flushing,
            error => {
                gst::error!(gst::CAT_RUST, obj = element.as_ref(), "{}", error.to_glib());
                let message = gst::message::Error::builder_from_error(error.to_glib());
                let _ = element.post_message(message.src(element.as_ref()).build());
                gst::FlowError::Error
            }
        }
    }
}

pub fn warn(element: &impl IsA<gst::Element>, text: impl Display) {
    let text = printable(&text.to_string());
    gst::element_warning!(element.as_ref(), gst::ResourceError::Failed, ("{text}"));
}

pub fn inform(element: &impl IsA<gst::Element>, text: impl Display) {
    let text = printable(&text.to_string());
    // gst-launch prints only the debug text of these.
    gst::element_info!(element.as_ref(), gst::ResourceError::Failed, ("{text}"), ["{text}"]);
}

/// Warns once for each meta or event that cannot cross.
#[derive(Default)]
pub struct LeftBehind(HashSet<String>);

impl LeftBehind {
    /// A peer chooses the names.
    const MOST: usize = 256;

    pub fn note(&mut self, element: &impl IsA<gst::Element>, name: &str) {
        let name = &name[..name.floor_char_boundary(200)];
        if self.is_new(name) {
            Self::warn(element, name);
        }
    }

    /// The two halves of [`note`](Self::note), for a caller that holds a lock for the first.
    pub fn is_new(&mut self, name: &str) -> bool {
        !self.0.contains(name) && self.0.len() < Self::MOST && self.0.insert(name.into())
    }

    pub fn warn(element: &impl IsA<gst::Element>, name: &str) {
        warn(element, format_args!("{name} cannot cross between processes, and is left behind"));
    }
}

/// Why a frame is copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CopyReason {
    /// Its name in `stats`.
    pub name: &'static str,
    /// The cause, and what avoids it.
    pub explanation: &'static str,
}

impl CopyReason {
    pub fn warn(self, element: &impl IsA<gst::Element>) {
        warn(element, format_args!("copying frames ({}): {}", self.name, self.explanation));
    }

    /// The error for when `setting` forbids the copy.
    pub fn forbidden_by(self, setting: &str) -> Error {
        let Self { name, explanation } = self;
        Error::Settings(format!("a copy is needed ({name}), but {setting}: {explanation}"))
    }
}

/// Adds the count of copies, and the count for each reason, to an element's `stats`.
pub fn add_copies(stats: &mut gst::Structure, copies: &Copies) {
    let mut reasons = gst::Structure::new_empty("copy-reasons");
    copies.iter().for_each(|(reason, count)| reasons.set(reason, count));
    stats.set("copied", copies.total());
    stats.set("copy-reasons", reasons);
}
