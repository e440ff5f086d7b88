//! Compiles every file under `proto/` to Rust and to a descriptor set, without a system `protoc`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use prost::Message;
use prost_types::FileDescriptorSet;
use prost_types::field_descriptor_proto::Type;

const PROTO_ROOT: &str = "proto";

/// Envoy copies request headers into these `string` fields unchecked. Rust reads them as bytes, because a call that
/// failed to decode would skip every limit. The two types are the same on the wire.
const UNCHECKED_TEXT: [&str; 3] = [
    ".envoy.service.ratelimit.v3.RateLimitRequest.domain",
    ".envoy.extensions.common.ratelimit.v3.RateLimitDescriptor.Entry.key",
    ".envoy.extensions.common.ratelimit.v3.RateLimitDescriptor.Entry.value",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={PROTO_ROOT}");
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);

    let mut descriptors = protox::compile(proto_files(Path::new(PROTO_ROOT))?, [PROTO_ROOT])?;
    fs::write(out_dir.join("descriptor_set.bin"), descriptors.encode_to_vec())?;

    retype_unchecked_text(&mut descriptors);
    let mut builder = tonic_prost_build::configure()
        .build_transport(false)
        .include_file("packages.rs")
        .bytes(".envoy.service.ratelimit.v3.RateLimitResponse.raw_body");
    for field in UNCHECKED_TEXT {
        builder = builder.bytes(field);
    }
    Ok(builder.compile_fds(descriptors)?)
}

fn proto_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(proto_files(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "proto") {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

fn retype_unchecked_text(descriptors: &mut FileDescriptorSet) {
    let mut messages = Vec::new();
    for file in &mut descriptors.file {
        let package = format!(".{}", file.package());
        messages.extend(file.message_type.iter_mut().map(|message| (package.clone(), message)));
    }
    while let Some((scope, message)) = messages.pop() {
        let name = format!("{scope}.{}", message.name());
        for field in &mut message.field {
            if UNCHECKED_TEXT.contains(&format!("{name}.{}", field.name()).as_str()) {
                field.set_type(Type::Bytes);
            }
        }
        messages.extend(message.nested_type.iter_mut().map(|nested| (name.clone(), nested)));
    }
}
