//! Names and numbers that must not be mixed up. An id is never empty, and is safe in a stored key.

use std::{fmt, ops::Deref, sync::Arc};

use crate::{error::Result, limits};

macro_rules! ids {
    ($($name:ident = $field:literal),*) => {$(
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn new(text: &str) -> Result<Self> {
                limits::check_id($field, text).map(|()| Self(text.into()))
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl std::borrow::Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

ids! {
    TenantId = "tenant",
    SessionId = "session_id",
    RunId = "run_id",
    CallId = "call_id",
    ApprovalId = "approval_id"
}

/// Stands for every tenant's own agents where a runner names the agents that it has. No configured
/// agent's name begins with a space.
pub const STORED_AGENTS: &str = " stored";

/// Names a session among all tenants.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionKey {
    pub tenant: TenantId,
    pub id: SessionId,
}

impl SessionKey {
    pub fn new(tenant: &str, session_id: &str) -> Result<Self> {
        Ok(Self { tenant: TenantId::new(tenant)?, id: SessionId::new(session_id)? })
    }
}

/// An event's place in its log, from 1. The default stands before the first event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seq(pub u64);

impl Seq {
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    pub fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }
}

/// The number of a lease. It rises whenever a session changes hands or goes on after a pause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(pub u64);

impl Epoch {
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

/// How many of the stored features a release knows. See [`crate::level`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level(pub u32);

impl Level {
    /// The first release, which sends no level.
    pub const FIRST: Self = Self(0);
    pub const CURRENT: Self = Self(1);
}

/// One runner's right to write one session.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lease {
    pub session: SessionKey,
    /// Tells this session from a deleted or restored one of the same name.
    pub incarnation: String,
    pub epoch: Epoch,
}
