//! Runs the target that `FERMATA_FUZZ_TARGET` names, under libFuzzer.

#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<String> =
    LazyLock::new(|| std::env::var("FERMATA_FUZZ_TARGET").expect("run scripts/fuzz"));

libfuzzer_sys::fuzz_target!(|input: &[u8]| fermata_fuzz::run(&TARGET, input));
