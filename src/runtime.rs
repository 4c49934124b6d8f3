//! Functions newer than GStreamer 1.16, looked up while running so that one binary suits them all.

use std::sync::LazyLock;

use libloading::Library;

/// The copy of GStreamer's core that this plugin is linked to.
pub static CORE: LazyLock<Option<Library>> = LazyLock::new(|| open("libgstreamer-1.0.so.0"));

pub static ANALYTICS: LazyLock<Option<Library>> =
    LazyLock::new(|| open("libgstanalytics-1.0.so.0"));

pub static VIDEO: LazyLock<Option<Library>> = LazyLock::new(|| open("libgstvideo-1.0.so.0"));

pub static CUDA: LazyLock<Option<Library>> = LazyLock::new(|| open("libgstcuda-1.0.so.0"));

/// DeepStream's, which is loaded by the time that any of its elements exists.
pub static NVBUFSURFACE: LazyLock<Option<Library>> = LazyLock::new(|| open("libnvbufsurface.so"));

fn open(name: &str) -> Option<Library> {
    // SAFETY: loading these libraries runs nothing with preconditions.
    unsafe { Library::new(name) }.ok()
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
                    let library = $crate::runtime::$library.as_ref()?;
                    // SAFETY: the signatures are those of the library's headers, and the library
                    // is in a static, so it is never unloaded.
                    unsafe { Some($table { $($name: *library.get(stringify!($name)).ok()?,)+ }) }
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
