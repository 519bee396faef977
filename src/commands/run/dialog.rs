//! The questions that lead from an approval to a decision.

use fermata_proto::{self as pb, Verdict};

use crate::display::{arguments, escape};
use crate::input;

pub struct Dialog {
    /// As the person saw it. Their decision names this revision, whatever has happened since.
    pub shown: pb::Approval,
    stage: Stage,
    /// What was last saved in the text editor, so that a refused edit is not lost.
    saved: Option<String>,
}

#[derive(Clone, Copy)]
enum Stage {
    Choice,
    Reason,
    Arguments,
    Result,
}

#[derive(Debug, PartialEq)]
pub enum Reply {
    /// Ask the next question, after this complaint if there is one.
    Ask(Option<String>),
    Decide(Box<pb::DecideRequest>),
    Later,
}

impl Dialog {
    pub fn new(shown: pb::Approval) -> Self {
        Self { shown, stage: Stage::Choice, saved: None }
    }

    pub fn prompt(&self) -> String {
        match self.stage {
            Stage::Choice if let Some(question) = &self.shown.question => {
                let number = if question.options.is_empty() { "" } else { "a number, " };
                format!("Your answer ({number}your own words, /decline or /later): ")
            }
            Stage::Choice => format!(
                "Approve revision {}? [y]es, [n]o, {}[r]espond, {}[l]ater: ",
                self.shown.revision,
                if self.shown.may_have_run { "" } else { "[e]dit, " },
                if self.shown.rememberable { "[a]lways, " } else { "" }
            ),
            Stage::Reason => "Reason, for the model (optional): ".into(),
            Stage::Arguments => "Arguments to approve (JSON or @FILE; empty to go back): ".into(),
            Stage::Result => "Result for the model (empty to go back): ".into(),
        }
    }

    pub fn wants_text(&self) -> bool {
        !matches!(self.stage, Stage::Choice)
    }

    /// What a text editor starts from, if arguments are wanted.
    pub fn draft(&self) -> Option<String> {
        let draft = || self.saved.clone().unwrap_or_else(|| self.shown_arguments() + "\n");
        matches!(self.stage, Stage::Arguments).then(draft)
    }

    /// Leaving the editor without a change approves nothing.
    pub fn hear_editor(&mut self, saved: anyhow::Result<String>) -> Reply {
        let refuse = |why: &str| Reply::Ask(Some(format!("Nothing was sent: {why}")));
        let is_same =
            |a: &str, b: &str| arguments::compact(a.trim()) == arguments::compact(b.trim());
        let (before, shown) = (self.draft().unwrap_or_default(), self.shown_arguments());
        let reply = match saved {
            Err(error) => refuse(&format!("{error:#}")),
            Ok(text) if text.trim().is_empty() || is_same(&text, &shown) => {
                self.saved = None;
                refuse("the arguments were not changed")
            }
            Ok(text) if is_same(&text, &before) => refuse("the arguments were not changed"),
            Ok(text) => {
                self.saved = Some(text.clone());
                self.hear(&arguments::compact(text.trim()))
            }
        };
        self.stage = Stage::Choice;
        reply
    }

    fn shown_arguments(&self) -> String {
        escape::except(&arguments::pretty(&self.shown.arguments_json), &['\n'])
    }

    pub fn hear(&mut self, line: &str) -> Reply {
        let line = line.trim();
        let decision = |verdict: Verdict| pb::DecideRequest {
            approval_id: self.shown.id.clone(),
            revision: self.shown.revision,
            verdict: verdict.into(),
            ..Default::default()
        };
        let request = match (self.stage, line.to_lowercase().as_str()) {
            (_, word) if let Some(question) = &self.shown.question => match word {
                "" => return Reply::Ask(None),
                "/later" => return Reply::Later,
                "/decline" => decision(Verdict::Deny),
                _ => {
                    // An option that is itself a number goes before the one in that place.
                    let place = line
                        .parse::<usize>()
                        .ok()
                        .filter(|_| !question.options.iter().any(|it| it == line));
                    let chosen =
                        place.and_then(|place| question.options.get(place.checked_sub(1)?));
                    pb::DecideRequest {
                        result: chosen.map_or(line, String::as_str).into(),
                        ..decision(Verdict::Respond)
                    }
                }
            },
            (Stage::Choice, "y" | "yes") => decision(Verdict::Approve),
            (Stage::Choice, "a" | "always") if self.shown.rememberable => {
                pb::DecideRequest { remember: true, ..decision(Verdict::Approve) }
            }
            (Stage::Choice, "n" | "no") => return self.turn_to(Stage::Reason),
            (Stage::Choice, "e" | "edit") if !self.shown.may_have_run => {
                return self.turn_to(Stage::Arguments);
            }
            (Stage::Choice, "r" | "respond") => return self.turn_to(Stage::Result),
            (Stage::Choice, "l" | "later") => return Reply::Later,
            (Stage::Choice, _) | (Stage::Arguments | Stage::Result, "") => {
                return self.turn_to(Stage::Choice);
            }
            (Stage::Reason, _) => {
                pb::DecideRequest { reason: line.into(), ..decision(Verdict::Deny) }
            }
            (Stage::Result, _) => {
                pb::DecideRequest { result: line.into(), ..decision(Verdict::Respond) }
            }
            (Stage::Arguments, _) => match input::json_object(line) {
                Ok(json) => {
                    pb::DecideRequest { arguments_json: json, ..decision(Verdict::Approve) }
                }
                Err(error) => return Reply::Ask(Some(format!("Nothing was sent: {error}"))),
            },
        };
        self.stage = Stage::Choice;
        Reply::Decide(Box::new(request))
    }

    fn turn_to(&mut self, stage: Stage) -> Reply {
        self.stage = stage;
        Reply::Ask(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hear(rememberable: bool, lines: &[&str]) -> Option<pb::DecideRequest> {
        let shown = pb::Approval { revision: 3, rememberable, ..Default::default() };
        let mut dialog = Dialog::new(shown);
        lines.iter().find_map(|line| match dialog.hear(line) {
            Reply::Decide(request) => Some(*request),
            Reply::Ask(_) | Reply::Later => None,
        })
    }

    #[test]
    fn only_a_clear_answer_decides() {
        assert_eq!(hear(false, &["", "yep", "y n", "a", "e", "[1]", "y", "", "r", "", "l"]), None);
    }

    #[test]
    fn a_call_that_may_have_run_offers_no_edit() {
        let mut dialog = Dialog::new(pb::Approval { may_have_run: true, ..Default::default() });
        assert!(!dialog.prompt().contains("[e]dit"));
        assert_eq!([dialog.hear("e"), dialog.hear("{}")], [Reply::Ask(None), Reply::Ask(None)]);
    }

    #[test]
    fn a_question_takes_an_options_number_or_any_words() {
        let question = Some(pb::Question {
            options: vec!["Oslo".into(), "1".into(), "Rome".into()],
            ..Default::default()
        });
        for (line, result) in
            [("3", "Rome"), ("1", "1"), ("4", "4"), ("0", "0"), ("y", "y"), ("/decline", "")]
        {
            let mut dialog =
                Dialog::new(pb::Approval { question: question.clone(), ..Default::default() });
            let Reply::Decide(request) = dialog.hear(line) else { panic!("{line}") };
            let verdict = if result.is_empty() { Verdict::Deny } else { Verdict::Respond };
            assert_eq!((request.verdict(), &*request.result), (verdict, result));
        }
    }

    #[test]
    fn each_answer_names_the_revision_shown() {
        let answers = [
            hear(false, &[" Y "]),
            hear(true, &["a"]),
            hear(false, &["n", "Too much"]),
            hear(false, &["e", r#"{"N": 1.10}"#]),
            hear(false, &["r", "Done by hand"]),
        ]
        .map(Option::unwrap);
        assert!(answers.iter().all(|answer| answer.revision == 3));
        let [yes, always, no, edit, respond] = answers;
        assert_eq!((yes.verdict(), yes.remember, always.remember), (Verdict::Approve, false, true));
        assert_eq!((no.verdict(), &*no.reason), (Verdict::Deny, "Too much"));
        assert_eq!((edit.verdict(), &*edit.arguments_json), (Verdict::Approve, r#"{"N": 1.10}"#));
        assert_eq!((respond.verdict(), &*respond.result), (Verdict::Respond, "Done by hand"));
    }
}
