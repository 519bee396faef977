//! Several runners and stores, and what happens when some of them go.

#[cfg(target_os = "linux")]
mod full_disk;
mod outages;
mod sharing;
mod takeovers;
