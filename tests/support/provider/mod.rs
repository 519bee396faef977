//! One strict fake provider for all three APIs. Like a real one, it answers 400 to a broken request.

mod binding;
mod request;
mod rules;
mod schemas;
mod turn;
mod wire;

use std::{collections::VecDeque, convert::Infallible, sync::Arc};

use axum::{
    Router,
    body::Body,
    http::{HeaderMap, Response},
    routing::post,
};
use parking_lot::Mutex;
pub use request::*;
use rules::Refusal;
pub use turn::*;
use wire::Frame;

use super::{Background, serve_http};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Chat,
    Anthropic,
    Responses,
}

impl Api {
    pub const ALL: [Self; 3] = [Self::Chat, Self::Anthropic, Self::Responses];

    /// Points the model `main` at this API of the fake provider.
    pub fn config(self) -> &'static str {
        match self {
            Self::Chat => "models.main = { api = 'openai', base_url = '$MODEL/v1' }",
            Self::Anthropic => {
                "models.main = { api = 'anthropic', base_url = '$MODEL', model = 'claude-fake-5' }"
            }
            Self::Responses => "models.main = { api = 'openai-responses', base_url = '$MODEL/v1' }",
        }
    }

    fn path(self) -> &'static str {
        match self {
            Self::Chat => "/v1/chat/completions",
            Self::Anthropic => "/v1/messages",
            Self::Responses => "/v1/responses",
        }
    }
}

/// Chooses a turn from the request alone, so that a repeated attempt gets the same one.
#[derive(Clone)]
pub struct Script(Arc<Choose>);

type Choose = dyn Fn(&Request) -> Option<Turn> + Send + Sync;

pub fn script(choose: impl Fn(&Request) -> Turn + Send + Sync + 'static) -> Script {
    Script(Arc::new(move |request| Some(choose(request))))
}

/// A history with N turns of the model gets the list's Nth, counting from zero.
impl From<Vec<Turn>> for Script {
    fn from(turns: Vec<Turn>) -> Self {
        Self(Arc::new(move |request| turns.get(request.turns()).cloned()))
    }
}

impl<const N: usize> From<[Turn; N]> for Script {
    fn from(turns: [Turn; N]) -> Self {
        Vec::from(turns).into()
    }
}

pub struct Provider {
    pub url: String,
    state: Arc<Mutex<State>>,
    _task: Background,
}

struct State {
    script: Script,
    interjections: VecDeque<Turn>,
    requests: Vec<Arc<Request>>,
    faults: Vec<String>,
    /// Words of the refusals that are no faults.
    expected: Vec<String>,
    refusals: Vec<String>,
    bindings: binding::Bindings,
}

impl Provider {
    pub async fn start(script: Script) -> Self {
        let (interjections, requests, faults, expected, refusals, bindings) = Default::default();
        let state = Arc::new(Mutex::new(State {
            script,
            interjections,
            requests,
            faults,
            expected,
            refusals,
            bindings,
        }));
        let router = Api::ALL.into_iter().fold(Router::new(), |router, api| {
            let state = state.clone();
            let answer = async move |headers: HeaderMap, body: String| {
                state.lock().answer(Request::read(api, headers, body))
            };
            router.route(api.path(), post(answer))
        });
        let (url, task) = serve_http(router).await;
        Self { url, state, _task: task }
    }

    /// The next requests get these, one each, before the script goes on.
    pub fn interject(&self, turns: impl IntoIterator<Item = Turn>) {
        self.state.lock().interjections.extend(turns);
    }

    pub fn rescript(&self, script: impl Into<Script>) {
        self.state.lock().script = script.into();
    }

    pub fn requests(&self) -> Vec<Arc<Request>> {
        self.state.lock().requests.clone()
    }

    pub fn last_request(&self) -> Arc<Request> {
        self.requests().pop().expect("the model was never called")
    }

    /// From now on, thinking is bound to its prompt whatever the model's name.
    pub fn bind_thinking(&self) {
        self.state.lock().bindings.always = true;
    }

    /// From now on, a refusal with these words in it is no fault.
    pub fn expect_refusal(&self, words: &str) {
        self.state.lock().expected.push(words.to_owned());
    }

    /// The message of each expected refusal so far.
    pub fn refusals(&self) -> Vec<String> {
        self.state.lock().refusals.clone()
    }

    /// Why it answered 400, each time that no script told it to and no scenario expected it.
    pub fn faults(&self) -> Vec<String> {
        self.state.lock().faults.clone()
    }
}

impl State {
    fn answer(&mut self, request: Request) -> Response<Body> {
        let number = self.requests.len() + 1;
        let checked = request.check().and_then(|()| rules::check(&request));
        let checked = checked.and_then(|()| self.bindings.check(&request)).map_err(Refusal::from);
        let turn = checked.and_then(|()| schemas::check(&request)).and_then(|()| {
            let turn = self.interjections.pop_front().or_else(|| (self.script.0)(&request));
            turn.ok_or_else(|| format!("the script has no turn {}", request.turns()).into())
        });
        let turn = turn.unwrap_or_else(|refusal| {
            let (why, raw) = (&refusal.message, &request.raw);
            if self.expected.iter().any(|words| why.contains(words)) {
                self.refusals.push(why.clone());
            } else {
                self.faults
                    .push(format!("the provider refused request {number}: {why}: {raw:.2000}"));
            }
            refusal.turn(request.api)
        });
        let frames = wire::frames(request.api, &turn, number);
        self.requests.push(Arc::new(request));
        let body = async_stream::stream! {
            for frame in frames {
                match frame {
                    Frame::Bytes(bytes) => yield Ok::<_, Infallible>(bytes),
                    Frame::Wait(gate) => gate.pass().await,
                }
            }
        };
        let kind = if turn.status == 200 { "text/event-stream" } else { "application/json" };
        let response = Response::builder().status(turn.status).header("content-type", kind);
        let response = turn
            .headers
            .iter()
            .fold(response, |response, (name, value)| response.header(name, value));
        response.body(Body::from_stream(body)).unwrap()
    }
}
