//! What went wrong with a call, and what the person can do about it.

use std::error::Error;

use fermata_common::{Reason, client::root_cause};
use tonic::{Code, Status};
use tonic_types::StatusExt;

use super::stranger::Stranger;
use crate::exit::{Exit, Failure};

pub struct Service {
    pub name: &'static str,
    pub default_url: &'static str,
}

impl Service {
    fn advice(&self) -> String {
        let Self { name, default_url } = self;
        format!("--{name} must name a {name}'s --listen address, such as {default_url}")
    }
}

pub const RUNNER: Service = Service { name: "runner", default_url: "http://127.0.0.1:7420" };
pub const STORE: Service = Service { name: "store", default_url: "http://127.0.0.1:7421" };

pub enum Fault {
    /// Nothing was sent.
    NoConnection(String),
    /// Nothing was sent, since one side refused the other's certificate.
    Untrusted(String),
    /// Something was sent, and no answer came.
    Broken(String),
    /// Something else answers there, so nothing was carried out.
    Stranger(Stranger),
    Refused {
        code: Code,
        reason: Option<Reason>,
        message: String,
    },
}

impl From<Status> for Fault {
    fn from(status: Status) -> Self {
        if let Some(stranger) = Stranger::in_status(&status) {
            return Self::Stranger(stranger);
        }
        let (code, info) = (status.code(), status.get_details_error_info());
        let of_transport =
            matches!(code, Code::Unavailable | Code::Unknown | Code::Cancelled | Code::Internal);
        if info.is_none() && of_transport {
            let cause = status.source().map_or(status.message().into(), root_cause);
            // In TLS 1.3, a client learns that its certificate was refused only when it first reads.
            // HTTP/2 passes that error on as text.
            let is_handshake =
                ["Certificate", "UnknownCA"].iter().any(|alert| cause.contains(alert));
            return if is_handshake { Self::Untrusted(cause) } else { Self::Broken(cause) };
        }
        let reason = info.and_then(|info| Reason::from_name(&info.reason));
        Self::Refused { code, reason, message: status.message().into() }
    }
}

impl Fault {
    pub fn may_pass(&self) -> bool {
        !matches!(self, Self::Refused { code, .. } if *code != Code::Unavailable)
    }

    pub fn explain(&self, service: &Service, urls: &str) -> Failure {
        let name = service.name;
        match self {
            Self::Untrusted(cause) => Exit::Unreachable
                .because(format!("cannot secure the connection to the {name} at {urls}: {cause}"))
                .hint("--tls-ca names the authority behind its certificate; --tls-cert gives yours"),
            Self::NoConnection(cause) => Exit::Unreachable
                .because(format!("cannot reach the {name} at {urls}: {cause}"))
                .hint(format!(
                    "start one with `fermata dev` (or `fermata {name}`), or name another with --{name} URL"
                )),
            Self::Broken(cause) => Exit::Unreachable
                .because(format!("the {name} at {urls} did not answer: {cause}"))
                .hint("check that it is running, and whether it wants https:// or --tls-cert"),
            Self::Stranger(stranger) => explain_stranger(*stranger, service, urls),
            Self::Refused { code: Code::Unimplemented, .. } => {
                let other = if name == RUNNER.name { STORE.name } else { RUNNER.name };
                Exit::Unreachable
                    .because(format!(
                        "the server at {urls} does not offer this call: it is a {other}, or another gRPC service"
                    ))
                    .hint(service.advice())
            }
            Self::Refused { code, reason, message } => {
                let failure = exit_for(*code).because(message);
                match reason.and_then(hint_for) {
                    Some(hint) => failure.hint(hint),
                    None => failure,
                }
            }
        }
    }
}

fn explain_stranger(stranger: Stranger, service: &Service, urls: &str) -> Failure {
    let (name, advice) = (service.name, service.advice());
    let not_ours = |why: &str| format!("is not a {name}: {why}");
    let (finding, hint) = match stranger {
        Stranger::WantsTls => ("expects TLS".into(), "write https:// before its address".into()),
        Stranger::LacksTls => (
            "does not speak TLS".into(),
            "write http:// and give no certificates, or check the port".into(),
        ),
        Stranger::WebServer(status) => (
            not_ours(&format!("it answers with HTTP {status} instead of gRPC")),
            format!("{advice}, and not the console's --http address"),
        ),
        Stranger::Http1 => (not_ours("it speaks only HTTP/1, and gRPC needs HTTP/2"), advice),
        Stranger::NotHttp => (not_ours("it does not speak HTTP"), advice),
        Stranger::HangsUp => (
            not_ours("it hangs up when it is greeted in HTTP/2"),
            format!(
                "{advice}; if it is a proxy that has just lost its {name}, a change may have landed"
            ),
        ),
    };
    Exit::Unreachable.because(format!("the server at {urls} {finding}")).hint(hint)
}

fn exit_for(code: Code) -> Exit {
    match code {
        Code::InvalidArgument | Code::OutOfRange => Exit::BadInput,
        Code::NotFound => Exit::NotFound,
        Code::FailedPrecondition | Code::Aborted | Code::AlreadyExists => Exit::Refused,
        Code::Unauthenticated | Code::PermissionDenied => Exit::NotAllowed,
        Code::Unavailable | Code::DeadlineExceeded | Code::ResourceExhausted => Exit::Unreachable,
        _ => Exit::Failure,
    }
}

fn hint_for(reason: Reason) -> Option<&'static str> {
    Some(match reason {
        Reason::Unauthenticated => "give a token in FERMATA_TOKEN, or with --token",
        Reason::StaleRevision => {
            "read the arguments as they are now with `fermata approvals show ID`, then name that --revision"
        }
        Reason::SessionBusy => {
            "`fermata run --session ID` follows its run, and `fermata sessions cancel ID` stops it"
        }
        Reason::SeqBeyondLog => "`fermata run --session ID` picks the session up as it now stands",
        _ => return None,
    })
}
