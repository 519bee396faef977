//! The auth file's `[oidc]` table, and what it grants to the claims of a verified token.

use fermata_session::approval::GROUP_PREFIX;
use reqwest::Url;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    DEFAULT_TENANT, Person, Principal, Reason, Result, Role, auth::ANY_TENANT,
    http_client::is_loopback, limits,
};

/// In a grant: everyone whom the issuer knows.
const ANY_GROUP: &str = "*";

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub issuer: String,
    audience: Option<String>,
    /// Set if people sign in on the page.
    pub client_id: Option<String>,
    pub client_secret_env: Option<String>,
    pub scopes: Option<Vec<String>>,
    name_claim: Option<String>,
    groups_claim: Option<String>,
    tenant_claim: Option<String>,
    #[serde(default)]
    grants: Vec<Grant>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Grant {
    group: String,
    tenant: Option<String>,
    roles: Vec<Role>,
}

/// Whom a token stands for.
#[derive(Debug)]
pub struct Granted {
    pub principal: Principal,
    pub person: Person,
    /// It is an operator of every tenant.
    pub spans_tenants: bool,
}

/// Keys and codes must not travel in the clear.
pub fn safe_url(text: &str) -> Result<Url, String> {
    match text.parse::<Url>() {
        Ok(url) if url.scheme() == "https" || (url.scheme() == "http" && is_loopback(&url)) => {
            Ok(url)
        }
        _ => Err("it must be an https:// address, or an http:// one on loopback".to_owned()),
    }
}

impl Config {
    /// Gives the path of the key at fault, below `oidc`.
    pub fn check(&self) -> Result<(), (Vec<String>, String)> {
        let at = |path: &[&str], why: &str| {
            (path.iter().map(|&key| key.to_owned()).collect(), why.to_owned())
        };
        safe_url(&self.issuer).map_err(|why| at(&["issuer"], &why))?;
        if self.issuer.contains("/.well-known/") || self.issuer.contains(['?', '#']) {
            return Err(at(&["issuer"], "give the issuer alone, as its tokens' `iss` has it"));
        }
        if self.audiences().is_empty() || self.audiences().contains(&"") {
            let why = "give `audience` for bearer tokens, `client_id` for the page, or both";
            return Err(at(&[], why));
        }
        if self.client_secret_env.is_some() && self.client_id.is_none() {
            return Err(at(&["client_secret_env"], "this needs `client_id`"));
        }
        if self.grants.is_empty() {
            return Err(at(&[], "add an [[oidc.grants]] table, or nobody has a role"));
        }
        for (index, Grant { group, tenant, roles }) in self.grants.iter().enumerate() {
            let at = |key, why: &str| at(&["grants", &index.to_string(), key], why);
            limits::check_id("the group", group).map_err(|it| at("group", &it.message))?;
            (tenant.iter().try_for_each(|tenant| limits::check_id("the tenant", tenant)))
                .map_err(|it| at("tenant", &it.message))?;
            if roles.is_empty() {
                return Err(at("roles", "a grant needs at least one role"));
            }
        }
        Ok(())
    }

    /// The page's own ID token is its bearer token.
    pub fn audiences(&self) -> Vec<&str> {
        self.audience.iter().chain(&self.client_id).map(String::as_str).collect()
    }

    /// `asked` is the tenant that the request picks, if any.
    pub fn grant(&self, claims: &Value, asked: Option<&str>) -> Result<Granted> {
        let subject = text_claim(claims, "sub")?;
        let name = match (&self.name_claim, claims["email"].is_string()) {
            // Anybody may have typed in an address that is not verified.
            (claim, true) if claim.as_ref().is_none_or(|claim| claim == "email") => {
                let is_unverified =
                    matches!(&claims["email_verified"], it if it == false || it == "false");
                if is_unverified { subject } else { text_claim(claims, "email")? }
            }
            (Some(name), _) if !claim(claims, name).is_null() => text_claim(claims, name)?,
            _ => subject,
        };
        let groups_claim = self.groups_claim.as_deref().unwrap_or("groups");
        let groups: Vec<&str> = match claim(claims, groups_claim) {
            Value::Array(groups) => groups.iter().filter_map(Value::as_str).collect(),
            one => one.as_str().into_iter().collect(),
        };
        let is_theirs = |it: &&Grant| it.group == ANY_GROUP || groups.contains(&it.group.as_str());
        let grants = || self.grants.iter().filter(is_theirs);
        let claimed =
            self.tenant_claim.as_deref().map(|name| text_claim(claims, name)).transpose()?;
        let tenant_of = |grant| tenant_of(grant, claimed);
        let named = || grants().filter_map(tenant_of).find(|it| *it != ANY_TENANT);
        let tenant = asked.or(claimed).or_else(named).unwrap_or(DEFAULT_TENANT);

        let held = || {
            grants().filter(|it| tenant_of(it).is_some_and(|it| it == tenant || it == ANY_TENANT))
        };
        let has = |role: &Role| held().any(|grant| grant.roles.contains(role));
        let roles: Vec<_> = Role::ALL.into_iter().filter(has).collect();
        if roles.is_empty() {
            let groups = format!("{groups:?}");
            return Err(Reason::MissingRole.because(format!(
                "no grant gives {name:?} a role in the tenant {tenant:?}; the token's {groups_claim:?} claim has {}",
                limits::clip(&groups, 500)
            )));
        }
        let spans_tenants = held()
            .any(|it| tenant_of(it) == Some(ANY_TENANT) && it.roles.contains(&Role::Operator));
        let groups = groups.iter().map(|group| format!("{GROUP_PREFIX}{group}")).collect();
        Ok(Granted {
            principal: Principal { name: name.to_owned(), tenant: tenant.to_owned(), roles },
            person: Person { subject: format!("{}#{subject}", self.issuer), groups },
            spans_tenants,
        })
    }
}

/// A claimed tenant confines every grant to itself, since each tenant may name its own groups.
fn tenant_of<'a>(grant: &'a Grant, claimed: Option<&'a str>) -> Option<&'a str> {
    match (grant.tenant.as_deref(), claimed) {
        (_, Some(ANY_TENANT)) => None,
        (None | Some(ANY_TENANT), Some(claimed)) => Some(claimed),
        (Some(own), Some(claimed)) => (own == claimed).then_some(own),
        (own, None) => own.or(Some(DEFAULT_TENANT)),
    }
}

/// By its whole name, which may be a URL, or else by a path such as `realm_access.roles`.
fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |inner, key| &inner[key]))
}

fn text_claim<'a>(claims: &'a Value, name: &str) -> Result<&'a str> {
    let text = claim(claims, name).as_str().unwrap_or_default();
    let checked = limits::check_id(&format!("the token's {name:?} claim"), text);
    checked.map(|()| text).map_err(|error| Reason::Unauthenticated.because(error.message))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn granted(keys: &str, claims: Value, asked: Option<&str>) -> String {
        let grants = r#"grants = [
            { group = "finance", tenant = "acme", roles = ["approver"] },
            { group = "sre", tenant = "*", roles = ["operator"] },
            { group = "staff", roles = ["viewer"] },
        ]"#;
        let config: Config = toml::from_str(&format!("issuer = 'i'\n{keys}\n{grants}")).unwrap();
        match config.grant(&claims, asked) {
            Ok(Granted { principal: it, .. }) => {
                format!("{} {} {:?}", it.name, it.tenant, it.roles)
            }
            Err(error) => error.reason.name().to_owned(),
        }
    }

    #[test]
    fn a_grant_holds_in_its_own_tenant() {
        let member = |groups| json!({ "sub": "7", "groups": groups });
        for (groups, asked, expected) in [
            (json!(["finance"]), None, "7 acme [Approver]"),
            (json!("finance"), Some("globex"), "MISSING_ROLE"),
            (json!(["sre", "finance"]), None, "7 acme [Approver, Operator]"),
            (json!(["sre", "finance"]), Some("globex"), "7 globex [Operator]"),
            (json!(["staff", 1]), None, "7 default [Viewer]"),
            (json!(["Finance", "*"]), None, "MISSING_ROLE"),
            (json!(null), None, "MISSING_ROLE"),
        ] {
            assert_eq!(granted("", member(groups), asked), expected);
        }
    }

    #[test]
    fn a_claimed_tenant_confines_every_grant() {
        let keys = "tenant_claim = 'org.id'\ngroups_claim = 'https://x.example/groups'";
        let groups = ["finance", "sre", "staff"];
        let member =
            |org| json!({ "sub": "7", "org": { "id": org }, "https://x.example/groups": groups });
        assert_eq!(granted(keys, member("globex"), None), "7 globex [Operator, Viewer]");
        assert_eq!(granted(keys, member("globex"), Some("acme")), "MISSING_ROLE");
        assert_eq!(granted(keys, member("*"), Some("acme")), "MISSING_ROLE");
        assert_eq!(granted(keys, member(""), None), "UNAUTHENTICATED");
    }

    #[test]
    fn an_address_that_is_not_verified_is_no_name() {
        let name = |keys, verified| {
            let claims = json!({ "sub": "7", "groups": "staff", "email": "a@x", "upn": "ada", "email_verified": verified });
            granted(keys, claims, None).replace(" default [Viewer]", "")
        };
        assert_eq!([name("", json!(true)), name("", json!(null))], ["a@x", "a@x"]);
        assert_eq!(
            [name("", json!("false")), name("name_claim = 'email'", json!(false))],
            ["7", "7"]
        );
        assert_eq!(
            [name("name_claim = 'upn'", json!(false)), name("name_claim = 'x'", json!(true))],
            ["ada", "7"]
        );
    }
}
