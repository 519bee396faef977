use super::*;
use crate::agent::prompt::READ_RESULT;

/// Splits a page into its text and the next offset.
fn turn_page(page: &str) -> (&str, Option<usize>) {
    let (text, footer) = page.rsplit_once('\n').unwrap_or(("", page));
    let next = footer.strip_prefix("[next offset: ").and_then(|rest| rest.split([';', ']']).next());
    (text, next.map(|offset| offset.parse().unwrap()))
}

#[test]
fn pages_restore_a_result_and_are_not_cut_again() {
    let output = "aé😀\n".repeat(60);
    for cap in [1, 10, 100, 150, 4000] {
        let mut log = Log::with_goal();
        log.step("a", &output);
        let (mut read, mut next) = (String::new(), Some(0));
        while let Some(offset) = next {
            let (id, arguments) =
                (format!("p{offset}"), format!(r#"{{"call_id":"a","offset":{offset}}}"#));
            let page = log.read_result(&arguments, cap).unwrap();
            assert!(cap < 100 || chars(&page) <= cap);
            log.turn([calls(&id, READ_RESULT, &arguments)]).run(&id, &page);
            assert!(log.show(capped(native(0), cap)).ends_with(&page));
            assert!(!log.show(capped(text(0), cap)).contains("chars omitted"));
            let text;
            (text, next) = turn_page(&page);
            read += text;
        }
        assert_eq!(read, output);
    }
}

#[test]
fn a_result_is_found_by_either_id() {
    let mut log = Log::with_goal();
    log.step("a", "output");
    for arguments in [r#"{"call_id":"a"}"#, r#"{"call_id":"their_a","offset":null}"#] {
        let page = log.read_result(arguments, 4000).unwrap();
        assert_eq!(page, "output\n[end of result; 6 chars in all]");
    }
}

#[test]
fn the_list_reaches_every_dropped_result() {
    let mut log = Log::with_goal();
    let ids: Vec<_> = (0..40).map(|step| format!("c{step}")).collect();
    for id in &ids {
        log.step(id, "output");
    }
    log.turn([calls("page", READ_RESULT, "{}"), calls("open", "fetch", "{}")]).run("page", "text");
    for cap in [1, 200, 4000] {
        let (mut listed, mut next) = (Vec::new(), Some(0));
        while let Some(offset) = next {
            let page = log.read_result(&format!(r#"{{"offset":{offset}}}"#), cap).unwrap();
            assert!(cap < 200 || chars(&page) <= cap);
            let text;
            (text, next) = turn_page(&page);
            listed.extend(text.lines().map(|line| line.split(' ').next().unwrap().to_owned()));
        }
        assert_eq!(listed, ids);
    }
}

#[test]
fn bad_requests_are_explained() {
    let mut log = Log::with_goal();
    log.step("a", "output");
    for (arguments, cause) in [
        (r#"{"call_id":"b"}"#, "Leave call_id out"),
        (r#"{"call_id":"a","offset":7}"#, "has 6 chars"),
        (r#"{"call_id":"a","offset":18446744073709551615}"#, "past the end"),
        (r#"{"call_id":"a","offset":-1}"#, "whole number"),
        (r#"{"id":"a"}"#, "unknown field"),
    ] {
        let error = log.read_result(arguments, 4000).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
