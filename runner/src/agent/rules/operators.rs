//! CEL's operators, made safe for arguments that a model wrote.
//!
//! In plain CEL `"500" == 500` is false and large integers are rounded to meet doubles, so a call
//! could slip past a rule. Here both are errors, and an error asks.

use std::{cell::Cell, cmp::Ordering};

use cel::{
    Env, ExecutionError, IdedExpr,
    common::{
        ast::{CallExpr, Expr, operators as symbol},
        functions::Function,
        types::{CelBool, CelList, CelMap, DYN_TYPE, Kind},
        value::{CowVal, Val},
    },
};

use super::number::{Arithmetic, Number};

type Operands<'b, 'v> = Vec<CowVal<'b, 'v>>;
type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

/// Each takes two operands, as [`declare`] tells the library.
const OPERATORS: [(&str, Function); 11] = [
    (symbol::EQUALS, |x| equal(&*x[0], &*x[1]).map(truth)),
    (symbol::NOT_EQUALS, |x| equal(&*x[0], &*x[1]).map(|equal| truth(!equal))),
    (symbol::LESS, |x| order(x, Ordering::is_lt)),
    (symbol::LESS_EQUALS, |x| order(x, Ordering::is_le)),
    (symbol::GREATER, |x| order(x, Ordering::is_gt)),
    (symbol::GREATER_EQUALS, |x| order(x, Ordering::is_ge)),
    (symbol::IN, |x| contains(&*x[1], &*x[0]).map(truth)),
    (symbol::ADD, add),
    (symbol::SUBSTRACT, |x| calculate(&x, Arithmetic::Subtract)),
    (symbol::MULTIPLY, |x| calculate(&x, Arithmetic::Multiply)),
    (symbol::DIVIDE, |x| calculate(&x, Arithmetic::Divide)),
];

/// No condition can spell a name that starts with `@`.
pub(super) const METER: &str = "@meter";

/// Bounds one evaluation, since nested loops over a long list could hold a thread for hours.
/// Comparing two values costs 1.
const FUEL: usize = 1_000_000;
const FUEL_PER_TURN_OF_A_LOOP: usize = 20;

thread_local! {
    /// The library's functions are plain pointers, which can carry no state.
    static FUEL_LEFT: Cell<usize> = const { Cell::new(FUEL) };
}

pub(super) fn declare(env: &mut Env) -> Result<(), cel::DeclarationError> {
    for (symbol, function) in OPERATORS {
        let name = own_name(symbol);
        env.add_overload(&name, &name, vec![DYN_TYPE, DYN_TYPE], function)?;
    }
    env.add_overload(METER, METER, vec![DYN_TYPE], |mut x| {
        let turns = x[0].as_sizer().map_or(0, |range| *range.size().inner() as usize);
        burn(turns.saturating_mul(FUEL_PER_TURN_OF_A_LOOP)).map(|()| x.remove(0))
    })
}

/// If `call` is one of the operators here, points it at our version.
pub(super) fn substitute(call: &mut CallExpr) {
    // The library builds a loop's result in place only if it recognises its own step.
    let accumulates = matches!(
        call.args.first().map(|first| &first.expr),
        Some(Expr::Ident(name)) if name.starts_with('@')
    );
    if !accumulates && OPERATORS.iter().any(|(symbol, _)| *symbol == call.func_name) {
        call.func_name = own_name(&call.func_name);
    }
}

/// Makes a loop over `range` pay for its turns.
pub(super) fn meter(range: &mut IdedExpr) {
    let args = vec![std::mem::take(range)];
    range.expr = Expr::Call(CallExpr { func_name: METER.into(), target: None, args });
}

pub(super) fn refuel() {
    FUEL_LEFT.set(FUEL);
}

fn burn(fuel: usize) -> Result<(), ExecutionError> {
    let left = FUEL_LEFT.get().checked_sub(fuel);
    FUEL_LEFT.set(left.unwrap_or(0));
    left.map(drop).ok_or_else(|| failure("it takes too many steps"))
}

fn own_name(symbol: &str) -> String {
    format!("@{symbol}")
}

fn equal(a: &dyn Val, b: &dyn Val) -> Result<bool, ExecutionError> {
    burn(1)?;
    if let (Some(a), Some(b)) = (Number::of(a), Number::of(b)) {
        return a.compare(b).map(Ordering::is_eq).ok_or_else(too_close);
    }
    if let (Some(a), Some(b)) = (a.downcast_ref::<CelList>(), b.downcast_ref::<CelList>()) {
        let (a, b) = (a.inner(), b.inner());
        return Ok(a.len() == b.len() && all(a.iter().zip(b).map(|(a, b)| equal(&**a, &**b)))?);
    }
    if let (Some(a), Some(b)) = (a.downcast_ref::<CelMap>(), b.downcast_ref::<CelMap>()) {
        let (a, b) = (a.inner(), b.inner());
        let entries = a.iter().map(|(key, a)| b.get(key).map_or(Ok(false), |b| equal(&**a, &**b)));
        return Ok(a.len() == b.len() && all(entries)?);
    }
    if is_null(a) || is_null(b) || alike(a, b) { Ok(a.equals(b)) } else { Err(mismatch(a, b)) }
}

/// As `&&`: one false answer settles it, whatever errors come before or after.
fn all(
    answers: impl Iterator<Item = Result<bool, ExecutionError>>,
) -> Result<bool, ExecutionError> {
    let mut verdict = Ok(true);
    for answer in answers {
        match answer {
            Ok(true) => {}
            Ok(false) => return Ok(false),
            Err(_) if FUEL_LEFT.get() == 0 => return answer,
            Err(_) => verdict = answer,
        }
    }
    verdict
}

fn contains(container: &dyn Val, item: &dyn Val) -> Result<bool, ExecutionError> {
    let among = |members: &mut dyn Iterator<Item = &dyn Val>| {
        all(members.map(|member| equal(item, member).map(|equal| !equal))).map(|absent| !absent)
    };
    if let Some(list) = container.downcast_ref::<CelList>() {
        return among(&mut list.inner().iter().map(|member| &**member));
    }
    let map = container.downcast_ref::<CelMap>().ok_or_else(|| mismatch(item, container))?;
    among(&mut map.inner().keys().map(|key| key.inner()))
}

fn order<'b, 'v>(x: Operands<'b, 'v>, wanted: fn(Ordering) -> bool) -> Outcome<'b, 'v> {
    let (a, b) = (&*x[0], &*x[1]);
    let ordering = match (Number::of(a), Number::of(b), a.as_comparer()) {
        (Some(a), Some(b), _) => a.compare(b).ok_or_else(too_close),
        (_, _, Some(comparer)) if alike(a, b) => comparer.compare(b),
        _ => Err(mismatch(a, b)),
    };
    ordering.map(|ordering| truth(wanted(ordering)))
}

fn add<'b, 'v>(x: Operands<'b, 'v>) -> Outcome<'b, 'v> {
    match x[0].as_adder() {
        Some(joiner) if Number::of(&*x[0]).is_none() => {
            Ok(CowVal::Owned(joiner.add(&*x[1])?.into_owned()))
        }
        _ => calculate(&x, Arithmetic::Add),
    }
}

fn calculate<'b, 'v>(x: &Operands<'b, 'v>, operation: Arithmetic) -> Outcome<'b, 'v> {
    let (a, b) = (&*x[0], &*x[1]);
    let (a, b) = Number::of(a).zip(Number::of(b)).ok_or_else(|| mismatch(a, b))?;
    let result = a.apply(operation, b).ok_or_else(|| failure("a calculation has no result"))?;
    Ok(CowVal::Owned(result.into_value()))
}

fn is_null(value: &dyn Val) -> bool {
    value.get_type().kind() == Kind::NullType
}

fn alike(a: &dyn Val, b: &dyn Val) -> bool {
    a.get_type().kind() == b.get_type().kind()
}

fn truth<'b, 'v>(holds: bool) -> CowVal<'b, 'v> {
    CowVal::owned(CelBool::from(holds))
}

fn mismatch(a: &dyn Val, b: &dyn Val) -> ExecutionError {
    failure(&format!("{} and {} do not go together", a.get_type().name(), b.get_type().name()))
}

fn too_close() -> ExecutionError {
    failure("rounding could change how two numbers compare")
}

fn failure(why: &str) -> ExecutionError {
    ExecutionError::InternalError(why.into())
}
