fn main() {
    if std::env::var_os("CARGO_CFG_UNIX").is_some() {
        // It stays loaded (nodelete) because its background threads outlive a dlclose.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcudaipc.so.0,-z,nodelete");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
