//! Names the shared library after its ABI version.

use std::env;
use std::path::PathBuf;

/// The number at the end must equal `MILLPOND_ABI_VERSION`.
const SONAME: &str = "libmillpond.so.1";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var("CARGO_CFG_TARGET_VENDOR").is_ok_and(|vendor| vendor == "apple") {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-install_name,@rpath/libmillpond.dylib");
        return;
    }
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,{SONAME}");
    // `dlclose` must not unload the code that the pipeline's threads and fork handler still run.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");

    // The loader looks for a file with the soname, so a program that is linked straight against
    // target/release needs this symbolic link. An install makes its own link.
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    if let Some(profile) = out.ancestors().nth(3) {
        let _ = std::os::unix::fs::symlink("libmillpond.so", profile.join(SONAME));
    }
}
