//! Why a run failed, hit a limit, or is delayed.

use crate::limits;

const MESSAGE_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunFailure {
    pub cause: Cause,
    pub message: String,
}

macro_rules! causes {
    ($($variant:ident = $name:literal),*) => {
        /// Stored as `RunError.reason`. `docs/runs.md` says what to do about each.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Cause {
            $($variant,)*
            /// The reason of a store's refusal, such as `DAMAGED_RECORD`.
            Other(String),
        }

        impl Cause {
            pub const NAMES: &[&str] = &[$($name),*];

            pub fn name(&self) -> &str {
                match self { $(Self::$variant => $name,)* Self::Other(name) => name }
            }

            pub fn from_name(name: &str) -> Self {
                match name { $($name => Self::$variant,)* _ => Self::Other(name.to_owned()) }
            }
        }
    };
}

causes! {
    MaxSteps = "MAX_STEPS",
    MaxTotalTokens = "MAX_TOTAL_TOKENS",
    MaxWorkingTime = "MAX_WORKING_TIME",
    MaxCost = "MAX_COST",
    TenantBudget = "TENANT_BUDGET",
    InvalidOutput = "INVALID_OUTPUT",
    ModelUnavailable = "MODEL_UNAVAILABLE",
    ModelUnauthorized = "MODEL_UNAUTHORIZED",
    ModelRefused = "MODEL_REFUSED",
    ContextOverflow = "CONTEXT_OVERFLOW",
    NoAnswer = "NO_ANSWER",
    ToolsUnavailable = "TOOLS_UNAVAILABLE",
    NoWorker = "NO_WORKER",
    UpgradeNeeded = "UPGRADE_NEEDED",
    Restored = "RESTORED",
    TooManyTakeovers = "TOO_MANY_TAKEOVERS",
    Internal = "INTERNAL_ERROR"
}

impl Cause {
    pub fn because(self, message: impl AsRef<str>) -> RunFailure {
        let message = limits::clip(message.as_ref(), MESSAGE_BYTES).to_owned();
        RunFailure { cause: self, message }
    }
}
