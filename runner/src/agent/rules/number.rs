//! Numbers in conditions. A comparison gives the answer that exact decimals would, or none.

use std::{any::Any, cmp::Ordering};

use cel::common::{
    types::{CelDouble, CelInt, CelUInt, Type},
    value::{StaticVal, Val},
};

#[derive(Clone, Copy, Debug)]
pub(super) enum Number {
    Whole(i128),
    /// Stands for the shortest decimal that rounds to it. Such decimals order as their doubles do.
    Decimal(f64),
    Rounded(Bounds),
}

/// A number known only to lie between two doubles.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds {
    low: f64,
    high: f64,
}

#[derive(Clone, Copy)]
pub(super) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
}

impl Number {
    /// From JSON. `100`, `100.0` and `1e2` are the same number.
    pub fn parse(text: &str) -> Option<Self> {
        if let Ok(whole) = text.parse::<i64>() {
            return Some(Self::Whole(whole.into()));
        }
        if let Ok(whole) = text.parse::<u64>() {
            return Some(Self::Whole(whole.into()));
        }
        let double: f64 = text.parse().ok()?;
        let digits = significant_digits;
        Some(if !double.is_finite() || digits(text) != digits(&format!("{double:e}")) {
            Self::Rounded(Bounds::around(double, double))
        } else if double.fract() == 0.0 && double.abs() < EXACT_WHOLES as f64 {
            Self::Whole(double as i128)
        } else {
            Self::Decimal(double)
        })
    }

    pub fn of(value: &dyn Val) -> Option<Self> {
        (value.downcast_ref::<CelInt>().map(|int| Self::Whole((*int.inner()).into())))
            .or_else(|| value.downcast_ref::<CelUInt>().map(|n| Self::Whole((*n.inner()).into())))
            .or_else(|| value.downcast_ref::<CelDouble>().map(|n| Self::Decimal(*n.inner())))
            .or_else(|| value.downcast_ref::<Bounds>().copied().map(Self::Rounded))
    }

    pub fn into_value(self) -> Box<dyn Val> {
        match self {
            Self::Whole(whole) => match (i64::try_from(whole), u64::try_from(whole)) {
                (Ok(int), _) => Box::new(CelInt::from(int)),
                (_, Ok(uint)) => Box::new(CelUInt::from(uint)),
                _ => Box::new(self.bounds()),
            },
            Self::Decimal(double) => Box::new(CelDouble::from(double)),
            Self::Rounded(bounds) => Box::new(bounds),
        }
    }

    /// `None` if rounding could change the answer.
    pub fn compare(self, other: Self) -> Option<Ordering> {
        if let (Self::Whole(a), Self::Whole(b)) = (self, other) {
            return Some(a.cmp(&b));
        }
        if let (Some(a), Some(b)) = (self.decimal(), other.decimal()) {
            return a.partial_cmp(&b);
        }
        let (a, b) = (self.bounds(), other.bounds());
        (a.high < b.low).then_some(Ordering::Less).or((a.low > b.high).then_some(Ordering::Greater))
    }

    /// Division keeps the fraction, since JSON does not tell `550` from `550.0`.
    pub fn apply(self, operation: Arithmetic, other: Self) -> Option<Self> {
        if let (Self::Whole(a), Self::Whole(b)) = (self, other)
            && let Some(exact) = match operation {
                Arithmetic::Add => a.checked_add(b),
                Arithmetic::Subtract => a.checked_sub(b),
                Arithmetic::Multiply => a.checked_mul(b),
                Arithmetic::Divide => a.checked_div(b).filter(|quotient| quotient * b == a),
            }
        {
            return Some(Self::Whole(exact));
        }
        let (a, b) = (self.bounds(), other.bounds());
        let apply = match operation {
            Arithmetic::Add => |a, b| a + b,
            Arithmetic::Subtract => |a, b| a - b,
            Arithmetic::Multiply => |a, b| a * b,
            Arithmetic::Divide if b.low <= 0.0 && b.high >= 0.0 => return None,
            Arithmetic::Divide => |a: f64, b: f64| a / b,
        };
        let corners = [(a.low, b.low), (a.low, b.high), (a.high, b.low), (a.high, b.high)];
        let mut corners = corners.map(|(a, b)| apply(a, b));
        corners.sort_by(f64::total_cmp);
        let known = !corners.iter().any(|corner| corner.is_nan());
        known.then(|| Self::Rounded(Bounds::around(corners[0], corners[3])))
    }

    fn decimal(self) -> Option<f64> {
        match self {
            Self::Whole(whole) => (whole.abs() < EXACT_WHOLES).then_some(whole as f64),
            Self::Decimal(double) => Some(double),
            Self::Rounded(_) => None,
        }
    }

    fn bounds(self) -> Bounds {
        match self {
            Self::Whole(whole) => Bounds::around(whole as f64, whole as f64),
            Self::Decimal(double) => Bounds::around(double, double),
            Self::Rounded(bounds) => bounds,
        }
    }
}

/// Every whole number below this is a double.
const EXACT_WHOLES: i128 = 1 << 53;

fn significant_digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
}

impl Bounds {
    /// Allows for one rounding of each end.
    fn around(low: f64, high: f64) -> Self {
        Self { low: low.next_down(), high: high.next_up() }
    }
}

/// A double to `type()`, but no function of the library takes it, so none can round it.
impl Val for Bounds {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        CelDouble::cel_type()
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(*self)
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl StaticVal for Bounds {}
