use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Growing tables and sled free large blocks all the time. By default the allocator keeps some 40 MB of them.
const RETURNED_AT_ONCE_KIB: std::ffi::c_long = 256;

fn main() -> ExitCode {
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_immediate_size, RETURNED_AT_ONCE_KIB);
    cupo::cli::main()
}
