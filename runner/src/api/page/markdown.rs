//! Parses Markdown for the console, which builds the elements itself. No HTML is ever made.

use axum::{Json, body::Body, extract::State};
use fermata_common::{auth::Auth, limits};
use http::HeaderMap;
use pulldown_cmark::{Event, Options, Parser, Tag};
use serde::{Deserialize, Serialize};

use super::{Reply, read_json};
use crate::{api::requests::READERS, blocking};

#[derive(Deserialize)]
struct Request {
    texts: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub(super) enum Token {
    Text(String),
    /// An element's kind, with a link's address or a list's first number.
    Open(&'static str, String),
    Close,
}

pub(super) async fn parse(
    State(auth): State<Auth>,
    headers: HeaderMap,
    body: Body,
) -> Reply<Vec<Vec<Token>>> {
    auth.admit(&headers).await?.principal.require(READERS)?;
    let Request { texts } = read_json(body, limits::REQUEST_BYTES).await?;
    Ok(Json(blocking::run(true, || texts.iter().map(|text| tokens(text)).collect())))
}

fn tokens(text: &str) -> Vec<Token> {
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH;
    let mut tokens = Vec::new();
    // A reference repeats its address, so a short text could name a long one many times.
    let mut address_bytes = 4 * text.len();
    for event in Parser::new_ext(text, options) {
        match event {
            Event::Start(tag) => {
                let (kind, detail) = describe(&tag);
                let left = address_bytes.checked_sub(detail.len());
                address_bytes = left.unwrap_or(0);
                tokens.push(Token::Open(kind, left.map(|_| detail).unwrap_or_default()));
            }
            Event::End(_) => tokens.push(Token::Close),
            Event::Code(code) => tokens.extend([
                Token::Open("code", String::new()),
                Token::Text(code.into()),
                Token::Close,
            ]),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                tokens.push(Token::Text(text.into()))
            }
            Event::Rule => tokens.extend([Token::Open("hr", String::new()), Token::Close]),
            // Only breaks are left. In a chat, a soft one is meant too.
            _ => tokens.push(Token::Text("\n".into())),
        }
    }
    tokens
}

fn describe(tag: &Tag) -> (&'static str, String) {
    let kind = match tag {
        Tag::Link { dest_url, .. } => return ("link", dest_url.to_string()),
        Tag::Image { dest_url, .. } => return ("image", dest_url.to_string()),
        Tag::List(Some(first)) => return ("ol", first.to_string()),
        Tag::List(None) => "ul",
        Tag::Item => "li",
        Tag::Heading { .. } => "heading",
        Tag::BlockQuote(_) => "blockquote",
        Tag::CodeBlock(_) => "pre",
        Tag::Table(_) => "table",
        Tag::TableHead => "thead",
        Tag::TableRow => "tr",
        Tag::TableCell => "td",
        Tag::Emphasis => "em",
        Tag::Strong => "strong",
        Tag::Strikethrough => "s",
        _ => "p",
    };
    (kind, String::new())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_stays_text() {
        let parsed = serde_json::to_string(&tokens("**a** <img src=x>\n[b](c)")).unwrap();
        let wanted = r#"[["p",""],["strong",""],"a",null," ","<img src=x>","\n",["link","c"],"b",null,null]"#;
        assert_eq!(parsed, wanted);
    }

    #[test]
    fn repeated_references_cannot_swell_the_answer() {
        let text = format!("{}\n\n[a]: {}", "[a] ".repeat(1000), "x".repeat(4000));
        assert!(serde_json::to_string(&tokens(&text)).unwrap().len() < 10 * text.len());
    }
}
