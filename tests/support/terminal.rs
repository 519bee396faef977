//! A command on a pseudo-terminal, for what it does only when a person is there.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::process::{Child, Command};
use std::ptr::null_mut;

use rustix::process::{Pid, Signal, kill_process};
use tokio::sync::watch;

use super::{eventually, within};

pub struct Terminal {
    child: Child,
    keys: File,
    screen: watch::Receiver<Vec<u8>>,
    /// How much of the screen earlier waits have used up.
    read: usize,
}

impl Terminal {
    pub fn spawn(mut command: Command) -> Self {
        let (ours, theirs) = open_pty();
        command.env("TERM", "xterm").env("NO_COLOR", "1").env_remove("CLICOLOR_FORCE");
        command.stdin(theirs.try_clone().unwrap()).stdout(theirs.try_clone().unwrap());
        let child = command.stderr(theirs).spawn().unwrap();
        let (sender, screen) = watch::channel(Vec::new());
        let mut output = File::from(ours.try_clone().unwrap());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                sender.send_modify(|screen| screen.extend(&buffer[..length]));
            }
        });
        Self { child, keys: ours.into(), screen, read: 0 }
    }

    /// Waits for `text`, and gives what has appeared since the last wait, up to its end.
    pub async fn shows(&mut self, text: &str) -> String {
        let (start, wanted) = (self.read, text.as_bytes());
        let find =
            |screen: &[u8]| screen[start..].windows(wanted.len()).position(|it| it == wanted);
        let screen = within(text, self.screen.wait_for(|screen| find(screen).is_some())).await;
        let screen = screen.unwrap_or_else(|_| panic!("it ended without showing {text:?}"));
        self.read = start + find(&screen).unwrap() + wanted.len();
        String::from_utf8_lossy(&screen[start..self.read]).into_owned()
    }

    pub fn enter(&mut self, line: &str) {
        writeln!(self.keys, "{line}").unwrap();
    }

    pub fn press(&mut self, keys: &str) {
        self.keys.write_all(keys.as_bytes()).unwrap();
    }

    pub fn press_ctrl_d(&mut self) {
        self.keys.write_all(b"\x04").unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// `None` if a signal ended it.
    pub async fn exit_code(&mut self) -> Option<i32> {
        eventually("the command to exit", async || self.child.try_wait().unwrap()).await.code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            eprintln!("---- the screen ----\n{}", String::from_utf8_lossy(&self.screen.borrow()));
        }
    }
}

fn open_pty() -> (OwnedFd, OwnedFd) {
    let (mut ours, mut theirs) = (0, 0);
    let mut size = libc::winsize { ws_row: 50, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the pointers are valid or null, and the two descriptors are new, so nothing else owns them.
    let (ours, theirs) = unsafe {
        assert_eq!(libc::openpty(&mut ours, &mut theirs, null_mut(), null_mut(), &raw mut size), 0);
        (OwnedFd::from_raw_fd(ours), OwnedFd::from_raw_fd(theirs))
    };
    // The copies, unlike the originals, are not inherited by other tests' children.
    (ours.try_clone().unwrap(), theirs.try_clone().unwrap())
}
