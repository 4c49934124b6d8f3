//! Functions newer than GStreamer 1.14, looked up while running so that one binary suits them all.

/// The copy of GStreamer's core that this plugin is linked to.
pub const CORE: &str = "libgstreamer-1.0.so.0";
pub const ANALYTICS: &str = "libgstanalytics-1.0.so.0";
pub const AUDIO: &str = "libgstaudio-1.0.so.0";
pub const VIDEO: &str = "libgstvideo-1.0.so.0";
pub const CUDA: &str = "libgstcuda-1.0.so.0";
/// DeepStream's, which is loaded by the time that any of its elements exists.
pub const DEEPSTREAM_META: &str = "libnvdsgst_meta.so";

/// # Safety
/// Loading the library must run nothing with preconditions.
#[cfg(unix)]
pub unsafe fn open(name: &str) -> Option<libloading::Library> {
    // SAFETY: passed on to the caller.
    unsafe { libloading::Library::new(name) }.ok()
}

/// # Safety
/// Loading the library must run nothing with preconditions.
#[cfg(windows)]
pub unsafe fn open(name: &str) -> Option<libloading::Library> {
    // The names in GStreamer's MinGW build start with "lib", and those in its MSVC build do not.
    let name = name.replace(".so.0", "-0.dll");
    let msvc = libloading::os::windows::Library::open_already_loaded("gstreamer-1.0-0.dll");
    let name = name.strip_prefix("lib").filter(|_| msvc.is_ok()).unwrap_or(&name);
    // SAFETY: passed on to the caller.
    unsafe { libloading::Library::new(name) }.ok()
}

/// Declares a table of C functions, and `get()`, which finds all of them or none.
macro_rules! functions {
    (
        $(#[$doc:meta])*
        $table:ident in $library:ident {
            $(fn $name:ident($($argument:ty),* $(,)?) $(-> $result:ty)?;)+
        }
    ) => {
        $(#[$doc])*
        #[allow(non_snake_case, dead_code, reason = "a function's presence may be all we need")]
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)+
        }

        impl $table {
            pub fn get() -> Option<&'static Self> {
                static TABLE: std::sync::LazyLock<Option<$table>> = std::sync::LazyLock::new(|| {
                    // SAFETY: loading these libraries runs nothing with preconditions, they are
                    // never unloaded, and the signatures are those of their headers.
                    unsafe {
                        let library = $crate::runtime::open($crate::runtime::$library)?;
                        let library = std::mem::ManuallyDrop::new(library);
                        Some($table { $($name: *library.get(stringify!($name)).ok()?,)+ })
                    }
                });
                TABLE.as_ref()
            }
        }
    };
}

pub(crate) use functions;

/// The description of the meta implementation of that name, if one is registered.
pub fn meta_info(name: &std::ffi::CStr) -> Option<&'static gst::ffi::GstMetaInfo> {
    // SAFETY: the name is a C string, and an info lives until GStreamer is shut down.
    unsafe { gst::ffi::gst_meta_get_info(name.as_ptr()).as_ref() }
}
