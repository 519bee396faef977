//! The floor under every commit: one small write and its `fdatasync`.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use anyhow::Result;

use crate::report::{self, PERCENTILES, Times};
use crate::settings::Settings;

const WRITES: u64 = 500;
const BLOCK_BYTES: usize = 4096;

pub fn run(settings: &Settings) -> Result<()> {
    report::heading("disk", format!("{WRITES} writes of 4 KiB, each followed by fdatasync"));
    let folder = settings.new_folder()?;
    let file = File::create(folder.path().join("blocks"))?;
    // The first pass grows the file, so each of its syncs commits metadata too.
    let passes = [write_through(&file)?, write_through(&file)?];
    report::row("", ["appending", "overwriting"]);
    for (label, percent) in PERCENTILES {
        report::compare(label, &passes, |times| report::millis(times.percentile(percent)));
    }
    Ok(())
}

fn write_through(file: &File) -> Result<Times> {
    let mut block = [0; BLOCK_BYTES];
    let times = (0..WRITES).map(|index| {
        fastrand::fill(&mut block);
        let start = Instant::now();
        file.write_all_at(&block, index * BLOCK_BYTES as u64)?;
        file.sync_data()?;
        Ok(start.elapsed())
    });
    Ok(Times::new(times.collect::<Result<_>>()?))
}
