//! Keeps other sites out. Without auth, this is all that stands between a site that an approver
//! visits and a runner on their own machine.

use std::{net::IpAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use http::{HeaderValue, Method, StatusCode, request::Parts, uri::Authority};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(&str, &str); 7] = [
    ("cache-control", "no-store"),
    ("content-security-policy", POLICY),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

type Refusal = (StatusCode, &'static str);

const FOREIGN_HOST: Refusal = (
    StatusCode::FORBIDDEN,
    "the page is not served under this host name; start the runner with --http-host NAME\n",
);
const CROSS_SITE: Refusal = (StatusCode::FORBIDDEN, "requests from other sites are refused\n");
const NOT_JSON: Refusal =
    (StatusCode::UNSUPPORTED_MEDIA_TYPE, "the content type must be application/json\n");

/// Reads a value of `--http-host`.
pub fn host_name(text: &str) -> Result<String, &'static str> {
    match text.trim().parse::<Authority>() {
        Ok(authority) if authority.as_str() == authority.host() && !text.contains('*') => {
            Ok(host_of(&authority))
        }
        _ => Err("give a name alone, such as approvals.example.com: no scheme, port or wildcard"),
    }
}

pub(super) async fn protect(
    State(hosts): State<Arc<Hosts>>,
    request: Request,
    next: Next,
) -> Response {
    let (head, body) = request.into_parts();
    let mut response = match hosts.admit(&head) {
        Ok(()) => next.run(Request::from_parts(head, body)).await,
        Err(refusal) => refusal.into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

pub(super) struct Hosts {
    pub address: IpAddr,
    pub names: Vec<String>,
}

impl Hosts {
    fn admit(&self, head: &Parts) -> Result<(), Refusal> {
        let header = |name| head.headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let target = head.uri.authority().cloned().or_else(|| header("host")?.parse().ok());
        let target = target.filter(|target| self.serves(target)).ok_or(FOREIGN_HOST)?;

        // A link in a chat message may open the page, which by itself reads and changes nothing.
        if head.method == Method::GET
            && head.uri.path() == "/"
            && header("sec-fetch-dest") == Some("document")
        {
            return Ok(());
        }
        let site = header("sec-fetch-site");
        let is_ours = |origin: &str| {
            let origin = origin.split_once("://").and_then(|(_, rest)| rest.parse().ok());
            // A proxy may have replaced the host. Then the browser must vouch for the request.
            origin.is_some_and(|origin: Authority| {
                origin == target || (site == Some("same-origin") && self.serves(&origin))
            })
        };
        if !matches!(site, None | Some("same-origin" | "none"))
            || !header("origin").is_none_or(is_ours)
        {
            return Err(CROSS_SITE);
        }
        // No form can send this type, and no other site's script may without asking first.
        let media_type = header("content-type").and_then(|value| value.split(';').next());
        let is_json =
            media_type.is_some_and(|it| it.trim().eq_ignore_ascii_case("application/json"));
        if head.method == Method::POST && !is_json { Err(NOT_JSON) } else { Ok(()) }
    }

    /// Any port will do, since tunnels and containers change it.
    fn serves(&self, authority: &Authority) -> bool {
        let (host, own) = (host_of(authority), self.address.to_canonical());
        let is_own = |ip: IpAddr| own.is_unspecified() || ip == own || ip.is_loopback();
        !authority.as_str().contains('@')
            && (host == "localhost" || self.names.contains(&host) || host.parse().is_ok_and(is_own))
    }
}

fn host_of(authority: &Authority) -> String {
    authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_on_every_address_answers_to_any_ip_but_to_no_other_name() {
        let serves = |address: &str, host: &str| {
            Hosts { address: address.parse().unwrap(), names: vec![] }
                .serves(&host.parse().unwrap())
        };
        assert!(serves("0.0.0.0", "192.0.2.7:80") && serves("::", "[2001:db8::1]:80"));
        assert!(serves("192.0.2.7", "192.0.2.7") && !serves("192.0.2.7", "192.0.2.8"));
        assert!(!serves("0.0.0.0", "192.0.2.7.example") && !serves("::", "x@localhost"));
    }

    #[test]
    fn a_host_name_is_a_name_alone() {
        assert_eq!(host_name("Approvals.Example."), Ok("approvals.example".to_owned()));
        for bad in ["", "https://a.example", "a.example:443", "*.example", "a.example/b", "a@b"] {
            assert!(host_name(bad).is_err(), "{bad}");
        }
    }
}
