//! Compiles the protos with `protox`, so that building needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const FILES: [&str; 2] = ["fermata/v1/runner.proto", "fermata/v1/store.proto"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=fermata");
    let descriptors = protox::compile(FILES, ["."])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    let mut messages = tonic_prost_build::Config::new();
    // Ordered maps make a message's encoding, and so its digest, repeatable.
    messages.btree_map(["."]).enable_type_names();
    // prost does not derive these by itself, and the first release had them.
    for name in ["Attempts", "Treatment", "ClaimSessionsRequest"] {
        messages.type_attribute(format!(".fermata.v1.{name}"), "#[derive(Eq, Hash)]");
    }
    let grpc = env::var_os("CARGO_FEATURE_GRPC").is_some();
    let services = tonic_prost_build::configure().build_client(grpc).build_server(grpc);
    services.compile_fds_with_config(descriptors, messages)?;
    Ok(())
}
