//! Who is asking, and what they may do.

use fermata_session::SessionKey;

use crate::{Reason, Result};

/// The tenant of a token that names none, and of a request without auth that picks none.
pub const DEFAULT_TENANT: &str = "default";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Principal {
    /// The token's name, recorded as `actor` and `by`.
    pub name: String,
    /// The one tenant that this request is about.
    pub tenant: String,
    pub roles: Vec<Role>,
}

/// What a sign-on says of a principal, beside its name. Empty for a token of the auth file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Person {
    /// As `Decision.subject`.
    pub subject: String,
    /// As a rule's `approvers` name them: "group:finance".
    pub groups: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Caller,
    Approver,
    Delegate,
    Operator,
    Admin,
    Runner,
    Deployer,
    Worker,
    Gateway,
    Viewer,
}

impl Role {
    pub const ALL: [Self; 10] = [
        Self::Caller,
        Self::Approver,
        Self::Delegate,
        Self::Operator,
        Self::Admin,
        Self::Runner,
        Self::Deployer,
        Self::Worker,
        Self::Gateway,
        Self::Viewer,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Caller => "caller",
            Self::Approver => "approver",
            Self::Delegate => "delegate",
            Self::Operator => "operator",
            Self::Admin => "admin",
            Self::Runner => "runner",
            Self::Deployer => "deployer",
            Self::Worker => "worker",
            Self::Gateway => "gateway",
            Self::Viewer => "viewer",
        }
    }
}

impl Principal {
    /// Whoever reaches a server that has no auth file.
    pub fn anonymous(tenant: &str) -> Self {
        Self { name: "anonymous".to_owned(), tenant: tenant.to_owned(), roles: Role::ALL.to_vec() }
    }

    /// A session of its tenant.
    pub fn session(&self, session_id: &str) -> Result<SessionKey> {
        Ok(SessionKey::new(&self.tenant, session_id)?)
    }

    /// Passes if the principal has any one of `roles`.
    pub fn require(&self, roles: &[Role]) -> Result<()> {
        if roles.iter().any(|role| self.roles.contains(role)) {
            return Ok(());
        }
        let wanted = roles.iter().map(|role| role.name()).collect::<Vec<_>>().join(" or ");
        Err(Reason::MissingRole.because(format!(
            "this needs the role {wanted}, which the token {:?} lacks",
            self.name
        )))
    }
}
