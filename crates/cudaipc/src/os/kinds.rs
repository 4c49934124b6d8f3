//! The choices and outcomes that are the same on every system.

/// What subscribers can do to shared pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protection {
    ReadOnly,
    /// For drivers that can register only writable pages.
    Writable,
}

/// What one read found.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Received {
    Bytes(usize),
    Nothing,
    HangUp,
}

/// What a [`Poller`](super::Poller) wakes for. It always does for a hang-up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Interest {
    HangUp,
    Input,
    InputOrRoom,
    /// Input, and then nothing until the interest is set again.
    InputOnce,
    /// Each arrival of input, whether or not the last was read.
    NewInput,
}
