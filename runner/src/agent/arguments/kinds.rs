//! The kinds of JSON value.

use serde_json::Value;

/// A set of the kinds that matter to a repair.
#[derive(Clone, Copy)]
pub struct Kinds(u8);

impl Kinds {
    pub const STRING: Self = Self(1);
    pub const OBJECT: Self = Self(2);
    pub const ARRAY: Self = Self(4);
    pub const NULL: Self = Self(8);
    pub const BOOLEAN: Self = Self(16);
    pub const INTEGER: Self = Self(32);
    /// A number that is written with a fraction or an exponent.
    pub const FRACTION: Self = Self(64);
    pub const NUMBER: Self = Self(32 | 64);
    pub const NONE: Self = Self(0);
    pub const ANY: Self = Self(127);

    pub fn includes(self, kind: Self) -> bool {
        self.0 & kind.0 != 0
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn named(name: &Value) -> Self {
        match name.as_str() {
            Some("string") => Self::STRING,
            Some("object") => Self::OBJECT,
            Some("array") => Self::ARRAY,
            Some("null") => Self::NULL,
            Some("boolean") => Self::BOOLEAN,
            Some("integer") => Self::INTEGER,
            Some("number") => Self::NUMBER,
            _ => Self::ANY,
        }
    }

    pub fn of(value: &Value) -> Self {
        match value {
            Value::String(_) => Self::STRING,
            Value::Object(_) => Self::OBJECT,
            Value::Array(_) => Self::ARRAY,
            Value::Null => Self::NULL,
            Value::Bool(_) => Self::BOOLEAN,
            Value::Number(_) => Self::NUMBER,
        }
    }

    /// What a schema's own `type`, `enum` and `const` leave.
    pub fn declared(schema: &Value) -> Self {
        let typed = match &schema["type"] {
            Value::Array(names) => names.iter().map(Self::named).fold(Self::NONE, Self::or),
            name => Self::named(name),
        };
        let listed = schema["enum"]
            .as_array()
            .map_or(Self::ANY, |values| values.iter().map(Self::of).fold(Self::NONE, Self::or));
        typed.and(listed).and(schema.get("const").map_or(Self::ANY, Self::of))
    }
}
