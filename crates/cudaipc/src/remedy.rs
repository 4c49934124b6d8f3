//! What a user can do about an error or a notice, in the words of the front end that they use.

/// What one front end calls the settings that remedies name.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each field stands for the element property of that name")]
pub struct SettingNames {
    pub buffer_size: &'static str,
    pub cuda_device_id: &'static str,
    pub ipc_mode: &'static str,
    pub stall_timeout: &'static str,
    pub trusted_users: &'static str,
    /// How to turn reconnection on.
    pub reconnect: &'static str,
}

impl SettingNames {
    /// The elements' properties, which `Display` uses.
    pub const ELEMENTS: Self = Self {
        buffer_size: "buffer-size",
        cuda_device_id: "cuda-device-id",
        ipc_mode: "ipc-mode",
        stall_timeout: "stall-timeout",
        trusted_users: "trusted-users",
        reconnect: "reconnect=true",
    };
}

/// What a user can do about an error or a notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "`describe` says what each one is")]
pub enum Remedy {
    AdmitSubscriber,
    TrustPublisher,
    ChooseGpu,
    ChangeIpcMode,
    FreeGpuMemory,
    FreeHostMemory,
    RaiseDescriptorLimit,
    Reconnect,
    HoldFewerFrames,
    EndStall,
    RaiseStallTimeout,
}

impl Remedy {
    /// The remedy as a sentence.
    pub fn describe(self, names: &SettingNames) -> String {
        let SettingNames { buffer_size, ipc_mode, stall_timeout, trusted_users, .. } = names;
        match self {
            Self::AdmitSubscriber => "Run both ends as one user, or give the publisher group=<a \
                                      group of that user> or permissions=0666"
                .into(),
            Self::TrustPublisher => format!(
                "Put that uid in {trusted_users} if it is right, or use an address of your own"
            ),
            Self::ChooseGpu => format!(
                "Check {}, CUDA_VISIBLE_DEVICES and docker run --gpus, or set {ipc_mode}=host on \
                 the publisher",
                names.cuda_device_id
            ),
            Self::ChangeIpcMode => {
                format!("Let the publisher choose ({ipc_mode}=auto), or give it another {ipc_mode}")
            }
            Self::FreeGpuMemory => format!(
                "The GPU is out of memory; free some, or lower the subscribers' {buffer_size}"
            ),
            Self::FreeHostMemory => {
                format!("This process is out of memory; raise its limit, or lower {buffer_size}")
            }
            Self::RaiseDescriptorLimit => {
                "This process is out of file descriptors; raise its limit (ulimit -n)".into()
            }
            Self::Reconnect => format!("Set {} to wait for the next publisher", names.reconnect),
            Self::HoldFewerFrames => format!("Drop frames sooner, or raise {buffer_size}"),
            Self::EndStall => {
                format!("Resume or stop it, give it delivery=latest, or set {stall_timeout}")
            }
            Self::RaiseStallTimeout => {
                format!("That was the publisher's whole {stall_timeout}; raise it to wait longer")
            }
        }
    }
}

/// An error or a notice, whose message is a cause and perhaps a remedy.
pub trait Explain {
    /// What has happened. It names no setting.
    fn cause(&self) -> String;

    /// What the user can do about it.
    fn remedy(&self) -> Option<Remedy>;

    /// The whole message, for the users of one front end.
    fn explain(&self, names: &SettingNames) -> String {
        match self.remedy() {
            Some(remedy) => format!("{}. {}", self.cause(), remedy.describe(names)),
            None => self.cause(),
        }
    }
}

/// Implements `Display` as the message for users of the elements.
macro_rules! display_explanation {
    ($type:ty) => {
        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&self.explain(&$crate::SettingNames::ELEMENTS))
            }
        }
    };
}
pub(crate) use display_explanation;
