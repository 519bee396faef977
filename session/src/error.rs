//! Why the core refuses something. `fermata-common` gives each kind its reason on the wire.

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Invalid,
    OverLimit,
    /// A checkpoint or a log breaks an invariant.
    Broken,
    UpgradeNeeded,
    SessionExists,
    SessionBusy,
    NothingToRetry,
    NotAnApprover,
    ApprovalSettled,
    StaleRevision,
    NotRememberable,
    CallClosed,
    RequestIdReused,
}

impl ErrorKind {
    pub fn because(self, message: impl Into<String>) -> Error {
        Error { kind: self, message: message.into() }
    }
}

impl Error {
    pub(crate) fn missing(field: &str) -> Self {
        ErrorKind::Invalid.because(format!("{field} is required"))
    }

    pub(crate) fn broken(how: impl std::fmt::Display) -> Self {
        ErrorKind::Broken.because(format!("the session's state is broken: {how}"))
    }
}
