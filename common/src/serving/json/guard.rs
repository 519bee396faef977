//! Keeps other sites out. Without auth, this is all that stands between a site that an approver
//! visits and a runner on their own machine.

use std::{net::IpAddr, sync::Arc};

use axum::{
    Router,
    extract::{Request, State},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
};
use http::{
    HeaderValue, Method, StatusCode, header::AUTHORIZATION, request::Parts, uri::Authority,
};

use super::Refusal;
use crate::{Error, Reason, Result, auth::Auth};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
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

/// Reads a value of `--http-host`.
pub fn host_name(text: &str) -> Result<String, &'static str> {
    match text.trim().parse::<Authority>() {
        Ok(authority) if authority.as_str() == authority.host() && !text.contains('*') => {
            Ok(host_of(&authority))
        }
        _ => Err("give a name alone, such as approvals.example.com: no scheme, port or wildcard"),
    }
}

#[derive(Clone)]
pub struct Guard {
    pub auth: Auth,
    /// The listener's.
    pub address: IpAddr,
    /// Those under which people reach it.
    pub names: Vec<String>,
}

async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let mut response = match guard.admit(&head).await {
        Err(error) => Refusal::from(error).into_response(),
        Ok(()) if head.method == Method::POST && !is_json(&head) => {
            let refusal = Error::invalid("send the header `content-type: application/json`");
            (StatusCode::UNSUPPORTED_MEDIA_TYPE, Refusal::from(refusal)).into_response()
        }
        Ok(()) => next.run(Request::from_parts(head, body)).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// No form can send this type, and no other site's script may without asking first.
fn is_json(head: &Parts) -> bool {
    let media_type =
        head.headers.get("content-type").and_then(|it| it.to_str().ok()?.split(';').next());
    media_type.is_some_and(|it| it.trim().eq_ignore_ascii_case("application/json"))
}

impl Guard {
    pub fn protect(self, routes: Router) -> Router {
        routes.route_layer(from_fn_with_state(Arc::new(self), check))
    }

    async fn admit(&self, head: &Parts) -> Result<()> {
        let header = |name| head.headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let target = head.uri.authority().cloned().or_else(|| header("host")?.parse().ok());
        if !target.as_ref().is_some_and(|target| self.serves(target)) {
            // A site that has pointed its own name at this address has no token.
            if self.auth.is_open() || !head.headers.contains_key(AUTHORIZATION) {
                let advice = if self.auth.is_open() { "" } else { "send a token, or " };
                let message = format!(
                    "nothing is served under this host name; {advice}start the server with --http-host NAME"
                );
                return Err(Reason::ForeignHost.because(message));
            }
            self.auth.admit(&head.headers).await?;
        }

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
                Some(&origin) == target.as_ref()
                    || (site == Some("same-origin") && self.serves(&origin))
            })
        };
        if !matches!(site, None | Some("same-origin" | "none"))
            || !header("origin").is_none_or(is_ours)
        {
            return Err(Reason::CrossSite.because("requests from other sites are refused"));
        }
        Ok(())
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
            Guard { auth: Auth::open(), address: address.parse().unwrap(), names: vec![] }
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
