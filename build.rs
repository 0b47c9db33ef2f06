//! Has the linker pack the binary's relocations. The loader reads them all, so unpacked they stay as 1.4 MB of every
//! agent's resident memory. The packed form needs glibc 2.36.

use std::env::var;
use std::process::Command;

fn main() {
    // `tests/fuzz/run` sets it, to reach parsers that are not public.
    println!("cargo::rustc-check-cfg=cfg(fuzzing)");
    println!("cargo::rerun-if-changed=build.rs");
    if var("TARGET") == var("HOST") && glibc().is_some_and(|version| version >= (2, 36)) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn glibc() -> Option<(u32, u32)> {
    let answer = String::from_utf8(Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout).ok()?;
    let mut numbers = answer.trim().strip_prefix("glibc ")?.split('.').map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}
