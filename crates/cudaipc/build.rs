//! Generates the messages from their schema. The compiler is a Rust crate, so no `protoc` is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let schema = protox::compile(["cudaipc.proto"], ["proto"])?;
    Ok(prost_build::Config::new().btree_map(["."]).compile_fds(schema)?)
}
