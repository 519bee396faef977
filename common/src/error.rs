//! One error type for both services, mapped to gRPC in one place.

use std::collections::HashMap;

use fermata_session::{ErrorKind, limits};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A refusal or a failure. Programs branch on the reason; people read the message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub reason: Reason,
    pub message: String,
}

macro_rules! reasons {
    ($($variant:ident = $name:literal, $code:ident;)*) => {
        /// The stable cause of an [`Error`], sent as `google.rpc.ErrorInfo.reason`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Reason { $($variant),* }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            pub fn code(self) -> Code {
                match self { $(Self::$variant => Code::$code),* }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)* _ => None }
            }
        }
    };
}

reasons! {
    InvalidRequest = "INVALID_REQUEST", InvalidArgument;
    OverLimit = "OVER_LIMIT", InvalidArgument;
    InvalidEdit = "INVALID_EDIT", InvalidArgument;
    RequestIdReused = "REQUEST_ID_REUSED", InvalidArgument;
    InvalidBackup = "INVALID_BACKUP", InvalidArgument;
    AgentNotFound = "AGENT_NOT_FOUND", NotFound;
    SessionNotFound = "SESSION_NOT_FOUND", NotFound;
    RunNotFound = "RUN_NOT_FOUND", NotFound;
    ApprovalNotFound = "APPROVAL_NOT_FOUND", NotFound;
    SessionBusy = "SESSION_BUSY", FailedPrecondition;
    SessionExists = "SESSION_EXISTS", FailedPrecondition;
    ApprovalSettled = "APPROVAL_SETTLED", FailedPrecondition;
    StaleRevision = "STALE_REVISION", FailedPrecondition;
    StricterRule = "STRICTER_RULE", FailedPrecondition;
    NotRememberable = "NOT_REMEMBERABLE", FailedPrecondition;
    CallClosed = "CALL_CLOSED", FailedPrecondition;
    NothingToRetry = "NOTHING_TO_RETRY", FailedPrecondition;
    SeqBeyondLog = "SEQ_BEYOND_LOG", FailedPrecondition;
    StaleEpoch = "STALE_EPOCH", FailedPrecondition;
    StoreNotEmpty = "STORE_NOT_EMPTY", FailedPrecondition;
    UpgradeNeeded = "UPGRADE_NEEDED", FailedPrecondition;
    Conflict = "CONFLICT", Aborted;
    Unauthenticated = "UNAUTHENTICATED", Unauthenticated;
    MissingRole = "MISSING_ROLE", PermissionDenied;
    NotAnApprover = "NOT_AN_APPROVER", PermissionDenied;
    TooManyStreams = "TOO_MANY_STREAMS", ResourceExhausted;
    TooManyRequests = "TOO_MANY_REQUESTS", ResourceExhausted;
    StoreUnavailable = "STORE_UNAVAILABLE", Unavailable;
    ToolsUnavailable = "TOOLS_UNAVAILABLE", Unavailable;
    ShuttingDown = "SHUTTING_DOWN", Unavailable;
    DamagedRecord = "DAMAGED_RECORD", DataLoss;
    InvalidAgent = "INVALID_AGENT", InvalidArgument;
    TooManyWorkers = "TOO_MANY_WORKERS", ResourceExhausted;
    ForeignHost = "FOREIGN_HOST", PermissionDenied;
    CrossSite = "CROSS_SITE", PermissionDenied;
    NoSuchMethod = "NO_SUCH_METHOD", Unimplemented;
    GatewayNotFound = "GATEWAY_NOT_FOUND", NotFound;
    ToolNotFound = "TOOL_NOT_FOUND", NotFound;
    IssuerUnavailable = "ISSUER_UNAVAILABLE", Unavailable;
}

impl Reason {
    pub fn because(self, message: impl Into<String>) -> Error {
        Error { reason: self, message: message.into() }
    }
}

impl Error {
    pub fn invalid(message: impl Into<String>) -> Self {
        Reason::InvalidRequest.because(message)
    }

    pub fn missing(field: &str) -> Self {
        Self::invalid(format!("{field} is required"))
    }

    pub fn store_too_old() -> Self {
        Reason::UpgradeNeeded.because(
            "this needs a feature that a state store lacks; upgrade every store on this data",
        )
    }

    /// Whether the same request may succeed later. If it was a write, it may have landed.
    pub fn is_transient(&self) -> bool {
        self.reason.code() == Code::Unavailable
    }
}

impl From<fermata_session::Error> for Error {
    fn from(error: fermata_session::Error) -> Self {
        let reason = match error.kind {
            ErrorKind::Invalid => Reason::InvalidRequest,
            ErrorKind::OverLimit => Reason::OverLimit,
            ErrorKind::Broken => Reason::DamagedRecord,
            ErrorKind::UpgradeNeeded => Reason::UpgradeNeeded,
            ErrorKind::SessionExists => Reason::SessionExists,
            ErrorKind::SessionBusy => Reason::SessionBusy,
            ErrorKind::NothingToRetry => Reason::NothingToRetry,
            ErrorKind::NotAnApprover => Reason::NotAnApprover,
            ErrorKind::ApprovalSettled => Reason::ApprovalSettled,
            ErrorKind::StaleRevision => Reason::StaleRevision,
            ErrorKind::NotRememberable => Reason::NotRememberable,
            ErrorKind::CallClosed => Reason::CallClosed,
            ErrorKind::RequestIdReused => Reason::RequestIdReused,
        };
        reason.because(error.message)
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let details = ErrorDetails::with_error_info(error.reason.name(), "fermata", HashMap::new());
        // A status travels in headers, twice over, and clients refuse large ones.
        let message = limits::clip(&error.message, limits::ERROR_MESSAGE_BYTES);
        Status::with_error_details(error.reason.code(), message, details)
    }
}

/// Reads a store's answer. A status with no reason of ours came from the transport.
impl From<Status> for Error {
    fn from(status: Status) -> Self {
        match status.get_details_error_info().and_then(|info| Reason::from_name(&info.reason)) {
            Some(reason) => reason.because(status.message()),
            None => Reason::StoreUnavailable
                .because(format!("the store is out of reach: {}", status.message())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_survives_the_wire() {
        let error = Reason::StaleEpoch.because("the epoch is 4");
        let status = Status::from(error.clone());
        assert_eq!(status.code(), Code::FailedPrecondition);
        assert_eq!(Error::from(status), error);
    }

    #[test]
    fn a_transport_failure_is_transient() {
        assert!(Error::from(Status::unknown("connection reset")).is_transient());
    }
}
