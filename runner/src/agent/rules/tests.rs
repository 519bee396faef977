use serde::Deserialize;

use super::{condition::Condition, *};

fn rules_of(agent: &str, default_action: Action, text: &str) -> Rules {
    #[derive(Deserialize)]
    struct File {
        rules: Vec<RuleConfig>,
    }
    let file: File = toml::from_str(&format!("rules = [{text}]")).unwrap();
    Rules::new(agent, &file.rules, default_action).unwrap()
}

fn rules(text: &str) -> Rules {
    rules_of("ops", Action::Allow, text)
}

fn question(judgement: Judgement) -> Terms {
    match judgement {
        Judgement::Ask(question) => question,
        other => panic!("expected a question, got {other:?}"),
    }
}

fn allowed(rule: &str) -> Judgement {
    Judgement::Allow { rule: rule.into() }
}

fn denied(rule: &str) -> Judgement {
    Judgement::Deny { rule: rule.into() }
}

/// `None`: it cannot be evaluated.
fn holds(condition: &str, x: &str) -> Option<bool> {
    let arguments = format!(r#"{{"x": {x}}}"#);
    Condition::compile(condition).unwrap().holds(&Facts::new("pay", &arguments, "")).ok()
}

#[test]
fn the_first_match_wins() {
    let rules = rules(
        r#"{ tool = "files.read_*", action = "allow" },
           { tool = "files.*", action = "deny", when = "context.plan == 'free'" },
           { tool = "files.*", action = "deny", when = "tool.endsWith('delete')" },
           { tool = "files.*", action = "ask", name = "writes" }"#,
    );
    let (free, paid) = (r#"{"plan":"free"}"#, r#"{"plan":"paid"}"#);
    assert_eq!(rules.judge("files.read_text", "{}", free, &[]), allowed("allow files.read_*"));
    assert_eq!(rules.judge("files.write", "{}", free, &[]), denied("deny files.*"));
    assert_eq!(rules.judge("files.delete", "{}", paid, &[]), denied("deny files.* (2)"));
    assert_eq!(question(rules.judge("files.a/b", "{}", paid, &[])).rule, "writes");
    assert_eq!(rules.judge("client.files.write", "{}", paid, &[]), allowed("default"));
}

#[test]
fn numbers_compare_as_written_or_not_at_all() {
    let long = "123456789012345678901234567890";
    for (condition, x, expected) in [
        ("args.x > 100", "100", Some(false)),
        ("args.x > 100", "100.0", Some(false)),
        ("args.x > 100", "100.5", Some(true)),
        ("args.x > 100", "1e3", Some(true)),
        ("args.x > 100", "-0.0", Some(false)),
        ("args.x > 100", long, Some(true)),
        ("args.x > 100", "18446744073709551615", Some(true)),
        ("args.x > 100", "1e999", Some(true)),
        ("args.x > 100", "-1e999", Some(false)),
        ("args.x > 100", "100.00000000000000000001", None),
        ("args.x >= 100", "99.99999999999999999999", None),
        ("args.x > 0", "1e-999", None),
        ("args.x > 99.99", "99.990", Some(false)),
        ("args.x > 99.99", "100", Some(true)),
        ("args.x == 100u", "1E+2", Some(true)),
        ("args.x == 9007199254740992", "9007199254740993", Some(false)),
        ("args.x == 9007199254740993", "9007199254740993.0", None),
        ("args.x > 9007199254740992.0", "9007199254740993", None),
        ("args.x[0] == args.x[1]", &format!("[{long}0, {long}1]"), None),
        ("double(args.x) > 100", "100.00000000000000000001", None),
        ("type(args.x) in [int, uint, double] && args.x > 100", long, Some(true)),
        ("args.x * 3 > 100", "33.5", Some(true)),
        ("args.x * args.x > 100", "9223372036854775807", Some(true)),
        ("args.x + 0.2 > 0.3", "0.1", None),
        ("args.x - 1 < 0", "0", Some(true)),
        ("args.x / 100 > 5", "550", Some(true)),
        ("args.x / 100 > 5", "500", Some(false)),
        ("1 / args.x > 5", "0", None),
        ("args.x % 2 == 0", "4.0", Some(true)),
    ] {
        assert_eq!(holds(condition, x), expected, "{condition} with {x}");
    }
}

#[test]
fn a_value_of_another_type_is_never_just_different() {
    for (condition, x, expected) in [
        ("args.x > 100", r#""500""#, None),
        ("args.x > 100", "null", None),
        ("args.x == 500", r#""500""#, None),
        ("args.x != 500", r#""500""#, None),
        ("args.x in [500, 600]", r#""500""#, None),
        ("args.x in {500: true}", r#""500""#, None),
        ("args.x == [500]", r#"["500"]"#, None),
        ("args.x == {'a': 500}", r#"{"a": "500"}"#, None),
        ("args.x == true", r#""true""#, None),
        ("args.x == 'prod'", r#"["prod"]"#, None),
        ("args.x", "1", None),
        ("args.x == 'prod'", "null", Some(false)),
        ("args.x == null", "null", Some(true)),
        ("args.x == 1", r#"2, "x": 1"#, None),
    ] {
        assert_eq!(holds(condition, x), expected, "{condition} with {x}");
    }
}

#[test]
fn the_rest_of_cel_works() {
    for (condition, x) in [
        ("args.x.lowerAscii().trim() in ['prod', 'live']", r#"" PROD""#),
        ("args.x.matches('^v[0-9]+$') && args.x + '!' > 'a'", r#""v12""#),
        ("args.x.exists(n, n > 2) && args.x.exists_one(n, n == 1)", "[1, 2.5]"),
        ("args.x.filter(n, n > 1).map(n, n * 2) == [4]", "[1, 2]"),
        ("'a' in args.x && args.x.all(key, size(key) == 1)", r#"{"a": 1}"#),
        ("!has(args.y) && context.?plan.orValue('free') == 'free'", "0"),
        ("args.y > 1 || args.x == 0 ? size(context) == 0 : false", "0"),
    ] {
        assert_eq!(holds(condition, x), Some(true), "{condition} with {x}");
    }
}

#[test]
fn a_mistake_in_a_condition_is_found_at_start_up() {
    for (condition, cause) in [
        ("amount > 1", "unknown variable `amount`"),
        ("args.env == prod", "unknown variable `prod`"),
        ("args.x.all(n, n > 0) && n > 0", "unknown variable `n`"),
        ("len(args.x) > 1", "unknown function `len`"),
        ("args.x.startswith('a')", "unknown method `startswith`"),
        ("args.x.matches('(')", "not a valid regex"),
        ("args.env = 'prod'", "=="),
        ("args.a and args.b", "&&"),
        ("args.env == ‘prod’", "smart"),
        (" ", "empty"),
    ] {
        let error = Condition::compile(condition).err().unwrap();
        assert!(error.contains(cause), "{condition}: {error}");
    }
}

#[test]
fn no_condition_or_argument_exhausts_the_stack_or_the_clock() {
    for piece in ["(", "[", "!", "-", "1+", "args.a.", "true?1:", "size(", "{1:", "args.x.all(n,"] {
        assert!(Condition::compile(&piece.repeat(1000)).is_err(), "{piece}");
    }
    assert!(Condition::compile(&format!("{}1 > 0", "1 + ".repeat(2000))).is_err());
    assert_eq!(holds(&format!("{}1 > 0", "1 + ".repeat(30)), "0"), Some(true));
    assert_eq!(holds(&format!("{}true", "false || ".repeat(200)), "0"), Some(true));

    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert_eq!(holds("args.x == args.x", &nested(63)), Some(true));
    assert_eq!(holds("args.x == args.x", &nested(10_000)), None);
    let long = format!("[{}1]", "1,".repeat(20_000));
    assert_eq!(holds("args.x.all(a, a > 0)", &long), Some(true));
    assert_eq!(holds("args.x.all(a, args.x.all(b, a == b))", &long), None);
}

#[test]
fn any_jumble_of_cel_is_refused_or_evaluated() {
    let pieces: Vec<&str> =
        r#"args .x .? [ ] ( ) { } : , ? 1 -1 1u 1e999 'é' b'\xff' "\u" + - / % == < in ! has size
           .all(n, n .substring( .charAt( .format( null"#
            .split_whitespace()
            .collect();
    let mut random = fastrand::Rng::with_seed(7);
    let mut evaluated = 0;
    for _ in 0..400 {
        let jumble: String =
            (0..random.usize(1..5)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        if let Ok(condition) = Condition::compile(&jumble) {
            let _ = condition.holds(&Facts::new("pay", r#"{"x": "é"}"#, ""));
            evaluated += 1;
        }
    }
    assert!(evaluated > 10, "{evaluated}");
}

#[test]
fn remembering_lifts_only_the_same_rule_of_the_same_agent() {
    let rule = r#"{ tool = "pay", when = "args.x > 1", action = "ask", rememberable = true }"#;
    let judge = |rules: Rules, x: &str, remembered: &[String]| {
        rules.judge("pay", &format!(r#"{{"x": {x}}}"#), "", remembered)
    };
    let digest = [question(judge(rules(rule), "2", &[])).rule_digest];
    assert_eq!(judge(rules(rule), "3", &digest), allowed("ask pay"));

    let moved = format!(r#"{{ tool = "other", action = "deny" }}, {rule}"#);
    assert_eq!(judge(rules(&moved), "3", &digest), allowed("ask pay"));
    question(judge(rules(&rule.replace("> 1", "> 2")), "3", &digest));
    question(judge(rules_of("sales", Action::Allow, rule), "3", &digest));

    let doubt = question(judge(rules(rule), "null", &digest));
    assert!(!doubt.rememberable);
    question(judge(rules(rule), "null", &[doubt.rule_digest]));

    let fixed = rule.replace("true", "false");
    let digest = [question(judge(rules(&fixed), "2", &[])).rule_digest];
    question(judge(rules(&fixed), "2", &digest));
}

/// Sessions hold these, and would forget what was remembered after an upgrade that changed them.
#[test]
fn rule_digests_stay_as_released() {
    let rule = r#"{ name = "large", tool = "pay", when = "args.x > 1", action = "ask", expires_after = "1h", approvers = ["b", "a"], quorum = 2, rememberable = true }"#;
    assert_eq!(
        question(rules(rule).judge("pay", r#"{"x": 2}"#, "", &[])).rule_digest,
        "6c87335675da4c171306ede33d2ef90f903ccc6e66dd5fe9c65f1faa8f52b024"
    );
}

#[test]
fn a_condition_that_cannot_be_evaluated_asks() {
    for action in ["allow", "ask", "deny"] {
        let rule = format!(r#"{{ name = "a", tool = "*", when = "args.x", action = "{action}" }}"#);
        for arguments in ["{}", "not JSON", r#"{"x": 1}"#] {
            let asked = question(rules(&rule).judge("pay", arguments, "", &[]));
            assert_eq!((asked.rule.as_str(), asked.quorum), ("a", 1));
        }
    }
}

#[test]
fn doubt_asks_on_the_strictest_terms_that_might_apply() {
    let doubtful = r#"{ name = "small", tool = "pay", when = "args.x < 9", action = "ask", approvers = ["a", "b", "c"], expires_after = "1h" }"#;
    let then = |next: &str| rules(&format!("{doubtful}, {next}")).judge("pay", "{}", "", &[]);

    let alone = rules(doubtful).judge("pay", "{}", "", &[]);
    let terms = |judgement| match judgement {
        Judgement::Ask(question) => (question.rule, question.approvers, question.expires_after),
        other => panic!("{other:?}"),
    };
    assert_eq!(terms(then(r#"{ tool = "*", action = "deny" }"#)), terms(alone.clone()));
    assert_eq!(
        terms(rules_of("ops", Action::Deny, doubtful).judge("pay", "{}", "", &[])),
        terms(alone)
    );
    let asked = question(then(
        r#"{ tool = "*", action = "ask", approvers = ["b", "c", "d"], quorum = 2, expires_after = "2h" }"#,
    ));
    assert_eq!(asked.approvers, ["b", "c"]);
    assert_eq!(
        (asked.quorum, asked.expires_after),
        (2, Some(std::time::Duration::from_secs(3600)))
    );
    assert_eq!(then(r#"{ tool = "*", action = "ask", approvers = ["d"] }"#), denied("small"));
}
