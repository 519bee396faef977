//! A rule's `when`: CEL, compiled and checked at start-up.

use std::{
    cell::OnceCell,
    panic::{self, AssertUnwindSafe},
    sync::{Arc, LazyLock},
};

use cel::{
    Context, Env, ExecutionError, IdedExpr, Value,
    common::ast::{CallExpr, EntryExpr, Expr, LiteralValue},
};

use super::{json, operators};

const SOURCE_BYTES: usize = 16 * 1024;
/// Evaluation recurses on the caller's stack, in frames that are large in a debug build.
const DEPTH: u16 = 32;
/// The generated parser needs far more stack than evaluation does.
const PARSER_STACK_BYTES: usize = 64 * 1024 * 1024;
const VARIABLES: [&str; 3] = ["args", "context", "tool"];

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.add_extension(cel::extensions::strings)
        .and_then(|()| env.add_extension(operators::declare))
        .expect("each function is declared once");
    Arc::new(env)
});

pub(super) struct Condition {
    pub source: String,
    pub expr: IdedExpr,
}

/// What conditions see of one call. The JSON is read when the first of them needs it.
pub(super) struct Facts<'a> {
    tool: &'a str,
    arguments_json: &'a str,
    context_json: &'a str,
    variables: OnceCell<Context<'static, 'static>>,
}

impl<'a> Facts<'a> {
    pub fn new(tool: &'a str, arguments_json: &'a str, context_json: &'a str) -> Self {
        Self { tool, arguments_json, context_json, variables: OnceCell::new() }
    }

    fn variables(&self) -> &Context<'static, 'static> {
        self.variables.get_or_init(|| {
            let mut variables = Context::with_env(ENV.clone());
            variables.add_variable_from_value("tool", self.tool.to_owned());
            for (name, text) in [("args", self.arguments_json), ("context", self.context_json)] {
                // What cannot be read stays undefined, which fails just the conditions that use it.
                if let Some(value) = json::read(if text.is_empty() { "{}" } else { text }) {
                    variables.add_variable_as_val(name, value);
                }
            }
            variables
        })
    }
}

impl Condition {
    pub fn compile(source: &str) -> Result<Self, String> {
        if source.trim().is_empty() {
            return Err("the condition is empty; leave the key out to match every call".into());
        }
        if source.len() > SOURCE_BYTES {
            return Err(format!("the condition is longer than {SOURCE_BYTES} bytes"));
        }
        let compile = || {
            let parsed = ENV.parser().max_recursion_depth(DEPTH).parse(source);
            let mut expr = parsed.map_err(|errors| describe_syntax(&errors, source))?;
            prepare(&mut expr, &mut VARIABLES.map(String::from).to_vec(), 0)?;
            Ok(Self { source: source.into(), expr })
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES);
            let thread = thread.spawn_scoped(scope, compile).map_err(|error| error.to_string())?;
            thread.join().unwrap_or_else(|_| Err("not valid CEL".into()))
        })
    }

    /// The error goes to the log too, so it holds no value from the call.
    pub fn holds(&self, facts: &Facts) -> Result<bool, String> {
        operators::refuel();
        match panic::catch_unwind(AssertUnwindSafe(|| facts.variables().resolve(&self.expr))) {
            Ok(Ok(Value::Bool(holds))) => Ok(holds),
            Ok(Ok(_)) => Err("the result is neither true nor false".into()),
            Ok(Err(ExecutionError::NoSuchKey(key))) if self.source.contains(key.as_str()) => {
                Err(format!("the key {key:?} is missing"))
            }
            Ok(Err(ExecutionError::NoSuchKey(_))) => Err("a key is missing".into()),
            Ok(Err(ExecutionError::InternalError(why))) => Err(why),
            Ok(Err(error @ ExecutionError::NoSuchOverload(_))) => Err(error.to_string()),
            Ok(Err(_)) | Err(_) => Err("an operation does not apply to its values".into()),
        }
    }
}

fn describe_syntax(errors: &cel::ParseErrors, source: &str) -> String {
    let hint = if source.contains(['“', '”', '‘', '’']) {
        "; use straight quotes instead of curly (smart) ones"
    } else if [" and ", " or ", "not "].iter().any(|word| source.contains(word)) {
        "; CEL writes and, or and not as &&, || and !"
    } else if source.contains(" = ") {
        "; CEL compares with =="
    } else {
        ""
    };
    let Some(error) = errors.errors.first() else { return "not valid CEL".into() };
    let complaint = error.msg.split(" expecting ").next().unwrap_or_default();
    format!("not valid CEL at column {}: {complaint}{hint}", error.pos.1)
}

/// Refuses what could never be evaluated, and puts our operators in place of the library's.
fn prepare(node: &mut IdedExpr, scope: &mut Vec<String>, depth: u16) -> Result<(), String> {
    if depth > DEPTH {
        return Err(format!("the condition nests more than {DEPTH} levels deep"));
    }
    let outer = scope.len();
    let children: Vec<&mut IdedExpr> = match &mut node.expr {
        Expr::Literal(_) => Vec::new(),
        Expr::Ident(name) => return check_variable(name, scope),
        Expr::Select(select) => vec![&mut select.operand],
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Map(map) => (map.entries.iter_mut())
            .filter_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => Some([&mut entry.key, &mut entry.value]),
                EntryExpr::StructField(_) => None,
            })
            .flatten()
            .collect(),
        Expr::Call(call) => {
            check_function(call)?;
            operators::substitute(call);
            call.target.as_deref_mut().into_iter().chain(&mut call.args).collect()
        }
        Expr::Comprehension(each) => {
            prepare(&mut each.iter_range, scope, depth + 1)?;
            operators::meter(&mut each.iter_range);
            scope.extend([each.iter_var.clone(), each.accu_var.clone()]);
            scope.extend(each.iter_var2.clone());
            vec![&mut each.accu_init, &mut each.loop_cond, &mut each.loop_step, &mut each.result]
        }
        Expr::Struct(_) | Expr::Unspecified => {
            return Err("a condition cannot build a message".into());
        }
    };
    children.into_iter().try_for_each(|child| prepare(child, scope, depth + 1))?;
    scope.truncate(outer);
    Ok(())
}

fn check_variable(name: &str, scope: &[String]) -> Result<(), String> {
    // The names of types, such as `int`, need no variable.
    if scope.iter().any(|known| known == name) || !is_undeclared(Expr::Ident(name.into())) {
        return Ok(());
    }
    Err(format!(
        "unknown variable `{name}`; a condition sees `args`, `context` and `tool`, and text \
         needs quotes"
    ))
}

/// The library has no type checker, but tells an unknown function from a call with wrong arguments.
fn check_function(call: &CallExpr) -> Result<(), String> {
    let literal = |value| IdedExpr { id: 0, expr: Expr::Literal(value) };
    let name = &call.func_name;
    let trial = CallExpr {
        func_name: name.clone(),
        target: call.target.as_ref().map(|_| Box::new(literal(LiteralValue::Null))),
        args: vec![literal(LiteralValue::Null); call.args.len()],
    };
    if is_undeclared(Expr::Call(trial)) {
        let kind = if call.target.is_some() { "method" } else { "function" };
        return Err(format!("unknown {kind} `{name}`"));
    }
    if let ("matches", Some(pattern)) = (name.as_str(), call.args.last())
        && matches!(pattern.expr, Expr::Literal(LiteralValue::String(_)))
    {
        let args = vec![pattern.clone(), pattern.clone()];
        evaluate(Expr::Call(CallExpr { func_name: name.clone(), target: None, args }))
            .map_err(|error| error.to_string())?;
    }
    Ok(())
}

fn is_undeclared(expr: Expr) -> bool {
    matches!(evaluate(expr), Err(ExecutionError::UndeclaredReference(_)))
}

fn evaluate(expr: Expr) -> Result<Value, ExecutionError> {
    Context::with_env(ENV.clone()).resolve(&IdedExpr { id: 0, expr })
}
