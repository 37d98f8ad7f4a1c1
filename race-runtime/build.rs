//! Stops a build for Windows with one line, where the compiler would give a hundred errors.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var_os("CARGO_CFG_UNIX").is_none() {
        println!("cargo::error=Windows is not supported: run race tests on Linux, macOS or WSL");
    }
}
