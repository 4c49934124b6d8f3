//! The device provider, by which applications see streams come and go.
//!
//! `watch` is locked only by `start` and `stop`. The list of devices belongs to the thread.

mod device;

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use cudaipc::{Change, Error, Follower, Interrupter, Pattern};
use gst::prelude::*;
use gst::subclass::prelude::*;

use device::Description;

/// How long a frozen publisher may hold up a look at the streams.
const ANSWER_TIME: Duration = Duration::from_millis(500);
/// A publisher does not announce its format, so each is asked again after this time.
const REFRESH: Duration = Duration::from_secs(5);
/// The same, while a stream has no format yet.
const REFRESH_WHILE_UNKNOWN: Duration = Duration::from_millis(500);

static CAT: LazyLock<gst::DebugCategory> = LazyLock::new(|| {
    let (color, about) = (gst::DebugColorFlags::empty(), "CUDA IPC device provider");
    gst::DebugCategory::new("rscudaipcdeviceprovider", color, Some(about))
});

pub fn register(plugin: &gst::Plugin) -> Result<(), glib::BoolError> {
    // Device monitors pass over any lower rank.
    let (name, rank) = ("rscudaipcdeviceprovider", gst::Rank::MARGINAL);
    gst::DeviceProvider::register(Some(plugin), name, rank, Provider::static_type())
}

glib::wrapper! {
    pub struct Provider(ObjectSubclass<ProviderImp>) @extends gst::DeviceProvider, gst::Object;
}

#[derive(Default)]
pub struct ProviderImp {
    path: Mutex<Option<String>>,
    watch: Mutex<Option<(Interrupter, JoinHandle<()>)>>,
}

#[glib::object_subclass]
impl ObjectSubclass for ProviderImp {
    const NAME: &str = "GstRsCudaIpcDeviceProvider";
    type Type = Provider;
    type ParentType = gst::DeviceProvider;
}

impl ProviderImp {
    fn patterns(&self) -> Vec<Pattern> {
        let path = self.path.lock().unwrap();
        path.as_ref().map_or_else(Pattern::defaults, |path| Pattern::listed_in(path.as_ref()))
    }
}

impl ObjectImpl for ProviderImp {
    fn properties() -> &'static [glib::ParamSpec] {
        static PROPERTIES: LazyLock<[glib::ParamSpec; 1]> = LazyLock::new(|| {
            [glib::ParamSpecString::builder("path")
                .nick("Path")
                .blurb("Folders to look in from the next start, in place of CUDAIPC_PATH")
                .build()]
        });
        &*PROPERTIES
    }

    fn set_property(&self, _: usize, value: &glib::Value, _: &glib::ParamSpec) {
        *self.path.lock().unwrap() = value.get().expect("GObject has checked the type");
    }

    fn property(&self, _: usize, _: &glib::ParamSpec) -> glib::Value {
        self.path.lock().unwrap().to_value()
    }

    fn dispose(&self) {
        self.stop();
    }
}

impl GstObjectImpl for ProviderImp {}

impl DeviceProviderImpl for ProviderImp {
    fn metadata() -> Option<&'static gst::subclass::DeviceProviderMetadata> {
        static METADATA: LazyLock<gst::subclass::DeviceProviderMetadata> = LazyLock::new(|| {
            gst::subclass::DeviceProviderMetadata::new(
                "CUDA IPC device provider",
                "Source/Video/Audio",
                "Lists the streams that other processes publish",
                "The cudaipc developers",
            )
        });
        Some(&METADATA)
    }

    fn probe(&self) -> Vec<gst::Device> {
        let mut devices = Devices::new(self.patterns());
        devices.look().into_values().map(|it| it.to_device()).collect()
    }

    fn start(&self) -> Result<(), gst::LoggableError> {
        let failed = |error: &dyn std::fmt::Display| {
            gst::loggable_error!(CAT, "cannot watch for streams: {error}")
        };
        let mut devices = Devices::new(self.patterns());
        let follower = Follower::new(devices.patterns.clone()).map_err(|it| failed(&it))?;
        // An application expects those that are there as soon as this returns.
        devices.update(&self.obj());
        let (provider, interrupter) = (self.obj().downgrade(), follower.interrupter());
        let thread = thread::Builder::new().name("cudaipc-devices".into());
        let thread = thread.spawn(move || devices.follow(follower, &provider));
        *self.watch.lock().unwrap() = Some((interrupter, thread.map_err(|it| failed(&it))?));
        Ok(())
    }

    fn stop(&self) {
        let Some((interrupter, thread)) = self.watch.lock().unwrap().take() else { return };
        interrupter.set(true);
        // A handler of one of the thread's messages may be the caller.
        if thread.thread().id() != thread::current().id() {
            let _ = thread.join();
        }
    }
}

/// The devices that the application has been told of, by their addresses.
struct Devices {
    patterns: Vec<Pattern>,
    known: BTreeMap<String, (Description, gst::Device)>,
    /// Some stream has had no frame yet.
    awaits_format: bool,
}

impl Devices {
    fn new(patterns: Vec<Pattern>) -> Self {
        Self { patterns, known: BTreeMap::new(), awaits_format: false }
    }

    fn follow(mut self, mut follower: Follower, provider: &glib::WeakRef<Provider>) {
        loop {
            let pause = if self.awaits_format { REFRESH_WHILE_UNKNOWN } else { REFRESH };
            let first = match follower.recv(Some(pause)) {
                Err(Error::Interrupted) => return,
                // The look that follows tells of a folder that cannot be read.
                outcome => outcome.ok(),
            };
            let Some(provider) = provider.upgrade() else { return };
            let others = std::iter::from_fn(|| follower.try_recv().ok().flatten());
            // A publisher that has restarted is a new device, however soon it was back.
            for change in first.into_iter().chain(others) {
                if let Change::Gone(address) = change
                    && let Some((_, device)) = self.known.remove(address.as_str())
                {
                    provider.device_remove(&device);
                }
            }
            self.update(&provider);
        }
    }

    /// The streams that are there now, and that the source can read.
    fn look(&mut self) -> BTreeMap<String, Description> {
        let listed = self.patterns.chunks(1).flat_map(|pattern| {
            cudaipc::list_streams(pattern, ANSWER_TIME)
                .inspect_err(|error| gst::warning!(CAT, "{error}"))
                .unwrap_or_default()
        });
        let describe = |stream: cudaipc::ListedStream| {
            let address = stream.address.as_str();
            let description = match (&stream.status, self.known.get(address)) {
                (Ok(status), _) => Description::new(&stream.address, &status.stats)?,
                (Err(Error::Timeout), Some((known, _))) => known.clone(),
                (Err(Error::Timeout), None) => {
                    Description::new(&stream.address, &Default::default())?
                }
                (Err(error), _) => {
                    gst::debug!(CAT, "passing over {}: {error}", stream.address);
                    return None;
                }
            };
            Some((address.to_owned(), description))
        };
        let found: BTreeMap<_, _> = listed.filter_map(describe).collect();
        self.awaits_format = found.values().any(Description::lacks_format);
        found
    }

    fn update(&mut self, provider: &Provider) {
        let found = self.look();
        // A monitor's filter goes by the class, so a device of another class is not the same one.
        self.known.retain(|address, (old, device)| {
            let stays = found.get(address).is_some_and(|new| new.class == old.class);
            if !stays {
                provider.device_remove(device);
            }
            stays
        });
        for (address, description) in found {
            if self.known.get(&address).is_some_and(|(old, _)| *old == description) {
                continue;
            }
            gst::debug!(CAT, obj = provider, "found {description:?}");
            let device = description.to_device();
            match self.known.insert(address, (description, device.clone())) {
                Some((_, old)) => replace(provider, &old, &device),
                None => provider.device_add(&device),
            }
        }
    }
}

crate::runtime::functions! {
    /// From GStreamer 1.16.
    Changes in CORE {
        fn gst_device_provider_device_changed(
            *mut gst::ffi::GstDeviceProvider, *mut gst::ffi::GstDevice, *mut gst::ffi::GstDevice,
        );
    }
}

fn replace(provider: &Provider, old: &gst::Device, new: &gst::Device) {
    let Some(api) = Changes::get() else {
        provider.device_remove(old);
        return provider.device_add(new);
    };
    let provider = provider.upcast_ref::<gst::DeviceProvider>().as_ptr();
    // SAFETY: all three are alive, and the call takes references of its own.
    unsafe { (api.gst_device_provider_device_changed)(provider, new.as_ptr(), old.as_ptr()) };
}
