//! Finds likely mistakes in a condition, by holding it against the schemas of its tools.

use std::collections::{BTreeMap, BTreeSet};

use cel::{
    IdedExpr,
    common::ast::{CallExpr, Expr, LiteralValue, operators as symbol},
};
use fermata_common::toml_file::nearest;
use serde_json::Value;

use super::{
    condition::Condition,
    declared::{Declared, Member},
    operators::METER,
};

pub(super) fn warnings(condition: &Condition, schemas: &[&Value]) -> Vec<String> {
    // Callers' tools have schemas of their own, which are not known here.
    let arguments = Declared::arguments(schemas).filter(|_| !condition.source.contains("client."));
    let Some(arguments) = arguments else { return Vec::new() };
    let mut lint = Lint::default();
    lint.scope.push(("args", Operand::Argument("args".into(), arguments)));
    let result = lint.walk(&condition.expr);
    lint.expect(&result, "boolean");
    for (path, meant) in lint.undeclared {
        let complaint = format!("`{path}` is not in the tool's schema");
        match meant {
            Some(meant) => lint.warnings.insert(format!("{complaint}; did you mean `{meant}`?")),
            None if lint.tested.contains(&path) => continue,
            None => lint.warnings.insert(complaint),
        };
    }
    lint.warnings.into_iter().collect()
}

/// What is known of an expression's value.
#[derive(Clone)]
enum Operand<'a> {
    Unknown,
    /// Of this JSON type.
    Typed(&'static str),
    Text(&'a str),
    List(Vec<Operand<'a>>),
    /// The arguments or a part of them, with its path.
    Argument(String, Declared<'a>),
}

#[derive(Default)]
struct Lint<'a> {
    scope: Vec<(&'a str, Operand<'a>)>,
    /// Paths that no schema has, each with a similar key that one has.
    undeclared: BTreeMap<String, Option<&'a str>>,
    /// Paths whose presence the condition tests, so that it expects them to be absent.
    tested: BTreeSet<String>,
    warnings: BTreeSet<String>,
}

impl<'a> Lint<'a> {
    fn walk(&mut self, node: &'a IdedExpr) -> Operand<'a> {
        match &node.expr {
            Expr::Literal(LiteralValue::String(text)) => Operand::Text(text.inner()),
            Expr::Literal(LiteralValue::Boolean(_)) => Operand::Typed("boolean"),
            Expr::Literal(
                LiteralValue::Int(_) | LiteralValue::UInt(_) | LiteralValue::Double(_),
            ) => Operand::Typed("number"),
            Expr::Ident(name) => {
                let bound = self.scope.iter().rfind(|(known, _)| known == name);
                bound.map_or(Operand::Unknown, |(_, operand)| operand.clone())
            }
            Expr::List(list) => {
                Operand::List(list.elements.iter().map(|item| self.walk(item)).collect())
            }
            Expr::Select(select) => {
                let object = self.walk(&select.operand);
                if select.test {
                    self.test(&object, &select.field);
                    return Operand::Typed("boolean");
                }
                self.member(&object, &select.field)
            }
            Expr::Call(call) => self.call(call),
            Expr::Comprehension(each) => {
                let (item, outer) = (self.walk(&each.iter_range).item(), self.scope.len());
                match &each.iter_var2 {
                    Some(second) => {
                        self.scope.extend([(&*each.iter_var, Operand::Unknown), (&**second, item)])
                    }
                    None => self.scope.push((&each.iter_var, item)),
                }
                self.walk(&each.loop_step);
                self.scope.truncate(outer);
                Operand::Unknown
            }
            _ => Operand::Unknown,
        }
    }

    fn call(&mut self, call: &'a CallExpr) -> Operand<'a> {
        let operands = call.target.as_deref().into_iter().chain(&call.args);
        let operands: Vec<_> = operands.map(|operand| self.walk(operand)).collect();
        // Our own operators have the library's names behind an `@`.
        let name = call.func_name.strip_prefix('@').filter(|_| call.func_name != METER);
        match (name.unwrap_or(&call.func_name), &operands[..]) {
            (METER, [range]) => range.clone(),
            (symbol::INDEX, [object, Operand::Text(key)]) => self.member(object, key),
            (symbol::INDEX, [list, _]) => list.item(),
            (symbol::OPT_SELECT | symbol::OPT_INDEX, [object, Operand::Text(key)]) => {
                self.test(object, key);
                Operand::Unknown
            }
            (symbol::IN, [item, container]) => {
                match (item, container) {
                    (_, Operand::List(all)) => all.iter().for_each(|one| self.equate(item, one)),
                    (Operand::Text(key), _) if container.may_be("object") => {
                        self.test(container, key)
                    }
                    _ => {
                        if !container.may_be("object") {
                            self.expect(container, "array");
                        }
                        self.equate(item, &container.item());
                    }
                }
                Operand::Typed("boolean")
            }
            (symbol::EQUALS | symbol::NOT_EQUALS, [a, b]) => {
                self.equate(a, b);
                Operand::Typed("boolean")
            }
            (
                symbol::LESS | symbol::LESS_EQUALS | symbol::GREATER | symbol::GREATER_EQUALS,
                [a, b],
            ) => {
                self.compare(a, b);
                Operand::Typed("boolean")
            }
            (symbol::LOGICAL_AND | symbol::LOGICAL_OR | symbol::LOGICAL_NOT, all) => {
                all.iter().for_each(|one| self.expect(one, "boolean"));
                Operand::Typed("boolean")
            }
            (symbol::SUBSTRACT | symbol::MULTIPLY | symbol::DIVIDE | symbol::MODULO, all) => {
                all.iter().for_each(|one| self.expect(one, "number"));
                Operand::Typed("number")
            }
            (symbol::ADD, [a, b]) => {
                self.compare(a, b);
                Operand::Unknown
            }
            ("startsWith" | "endsWith" | "contains" | "matches", all) => {
                all.iter().for_each(|one| self.expect(one, "string"));
                Operand::Typed("boolean")
            }
            ("lowerAscii" | "upperAscii" | "trim", [text]) => {
                self.expect(text, "string");
                Operand::Typed("string")
            }
            ("size" | "int" | "uint" | "double", _) => Operand::Typed("number"),
            ("string", _) => Operand::Typed("string"),
            _ => Operand::Unknown,
        }
    }

    fn member(&mut self, object: &Operand<'a>, key: &str) -> Operand<'a> {
        let Operand::Argument(path, declared) = object else { return Operand::Unknown };
        let path = format!("{path}.{key}");
        match declared.member(key) {
            Member::Declared(member) => return Operand::Argument(path, member),
            Member::Undeclared => _ = self.undeclared.insert(path, nearest(key, declared.keys())),
            Member::Unknown => {}
        }
        Operand::Unknown
    }

    /// Notes a test of whether `object` has `key`.
    fn test(&mut self, object: &Operand<'a>, key: &str) {
        if let Operand::Argument(path, _) = object {
            self.tested.insert(format!("{path}.{key}"));
            self.member(object, key);
        }
    }

    fn equate(&mut self, a: &Operand<'a>, b: &Operand<'a>) {
        self.compare(a, b);
        for pair in [(a, b), (b, a)] {
            if let (Operand::Argument(path, declared), Operand::Text(text)) = pair
                && declared.excludes(text)
            {
                self.warnings
                    .insert(format!("the schema's `enum` for `{path}` does not have {text:?}"));
            }
        }
    }

    fn compare(&mut self, a: &Operand<'a>, b: &Operand<'a>) {
        if let (Some(ours), Some(theirs)) = (a.types(), b.types())
            && ours.is_disjoint(&theirs)
        {
            let (a, b) = (a.describe(), b.describe());
            self.warnings.insert(format!("{a} and {b} do not go together"));
        }
    }

    fn expect(&mut self, operand: &Operand<'a>, wanted: &str) {
        if !operand.may_be(wanted) {
            let found = operand.describe();
            self.warnings.insert(format!("{found} is used where the type must be {wanted}"));
        }
    }
}

impl<'a> Operand<'a> {
    fn types(&self) -> Option<BTreeSet<&'a str>> {
        match self {
            Self::Unknown => None,
            Self::Typed(name) => Some([*name].into()),
            Self::Text(_) => Some(["string"].into()),
            Self::List(_) => Some(["array"].into()),
            Self::Argument(_, declared) => declared.types(),
        }
    }

    fn may_be(&self, name: &str) -> bool {
        self.types().is_none_or(|types| types.contains(name))
    }

    fn item(&self) -> Self {
        let Self::Argument(path, declared) = self else { return Self::Unknown };
        declared.items().map_or(Self::Unknown, |items| Self::Argument(format!("{path}[]"), items))
    }

    fn describe(&self) -> String {
        let types = Vec::from_iter(self.types().unwrap_or_default()).join(" or ");
        match self {
            Self::Argument(path, _) => format!("`{path}` ({types})"),
            Self::Text(text) => format!("{text:?} ({types})"),
            _ => format!("a value of type {types}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lint(source: &str, more: &[&Value]) -> String {
        let refund = json!({
            "type": "object",
            "properties": {
                "amount": { "type": "integer" },
                "env": { "type": "string", "enum": ["prod", "staging"] },
                "note": { "anyOf": [{ "type": "string" }, { "type": "null" }] },
                "id": { "type": ["string", "integer"] },
                "lines": { "type": "array", "items": { "$ref": "#/$defs/line" } },
                "tags": { "type": "array", "items": { "type": "string" } },
                "extra": { "type": "object" },
                "loop": { "$ref": "#/properties/loop" },
            },
            "$defs": { "line": { "type": "object", "properties": { "price": { "type": "number" } } } },
        });
        warnings(&Condition::compile(source).unwrap(), &[&[&refund], more].concat()).join("\n")
    }

    #[test]
    fn what_the_schema_contradicts_is_warned_of() {
        for (source, warning) in [
            ("args.amout > 50", "`args.amout` is not in the tool's schema; did you mean `amount`?"),
            ("has(args.amout) && args.amout > 50", "did you mean `amount`?"),
            ("args.?amout.orValue(0) > 50", "did you mean `amount`?"),
            ("args['total'] > 50", "`args.total` is not in the tool's schema"),
            ("args.lines.exists(line, line.prize > 5)", "`args.lines[].prize` is not in"),
            ("args.amount > '50'", "`args.amount` (number) and \"50\" (string) do not go together"),
            ("args.lines[0].price == '5'", "`args.lines[].price` (number) and"),
            ("5 < args.note", "and `args.note` (string) do not go together"),
            ("args.amount in [1, '2']", "do not go together"),
            ("7 in args.tags", "`args.tags[]` (string)"),
            ("'x' in args.note", "must be array"),
            ("size(args.tags) > '1'", "do not go together"),
            ("args.env == 'production'", "`enum` for `args.env` does not have \"production\""),
            ("args.amount.startsWith('5')", "must be string"),
            ("args.note * 2 > 1", "must be number"),
            ("args.amount", "must be boolean"),
        ] {
            let found = lint(source, &[]);
            assert!(found.contains(warning) && found.lines().count() == 1, "{source}: {found}");
        }
    }

    #[test]
    fn what_the_schema_allows_is_not() {
        for source in [
            "args.amount > 50.5 && args.env in ['prod'] && args.note != null && args.env < 'q'",
            "has(args.force) && args.force",
            "'force' in args && args['force'] || args.?urgent.orValue(false)",
            "args.id == 7 || args.id == '7' || args.extra.anything.at_all || args.loop.x",
            "args.tags.exists(args, args.endsWith('x')) && 'x' in args.tags",
            "args.extra.exists(key, key == 'x') && args.lines.map(l, l.price).all(p, p > 0)",
            "int(args.note) > 5 && string(args.amount) == '5' && context.plan == 1",
            "tool == 'client.pay' && args.sum > 5",
        ] {
            assert_eq!(lint(source, &[]), "", "{source}");
        }
        let listed = json!({ "n": {} });
        for other in [
            json!({ "type": "object", "properties": {} }),
            json!({ "properties": { "total": { "type": "number" } } }),
            json!({ "properties": listed, "additionalProperties": true }),
            json!({ "properties": listed, "patternProperties": { "^t": {} } }),
            json!({ "properties": listed, "required": ["total"] }),
            json!({ "properties": {}, "oneOf": [{ "properties": { "total": {} } }] }),
        ] {
            assert_eq!(lint("args.total > 5 && args.amount > 5", &[&other]), "", "{other}");
        }
    }
}
