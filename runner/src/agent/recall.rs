//! What a runner keeps of a session's log for its model: about one window, however long the log is.

use std::{collections::BTreeSet, sync::Arc};

use fermata_proto as pb;
use fermata_session::{Result, Run, Seq, Session, event::Event};

use super::{
    Agent, cure,
    history::{Reading, Transcript, Window},
    model_loop::Memory,
};

#[derive(Default)]
pub struct Recall {
    pub memory: Memory,
    pub transcript: Transcript,
    /// What the transcript is trimmed for: the window of the latest prompt, or a guess at the next.
    window: Window,
}

impl Recall {
    /// For the log's first event.
    pub fn new(window: Window) -> Self {
        Self { window, ..Self::default() }
    }

    /// The events before the bookmark that a resume needs, in order.
    pub fn needs(bookmark: &pb::Bookmark) -> BTreeSet<u64> {
        Transcript::needs(bookmark).filter(|seq| (1..bookmark.seq).contains(seq)).collect()
    }

    /// Both as they were before the bookmark's event. `None` if the bookmark does not fit `earlier`.
    pub fn resume(bookmark: &Arc<pb::Bookmark>, earlier: &[pb::Event]) -> Option<(Session, Self)> {
        let earlier: Vec<Event> =
            earlier.iter().map(Event::try_from).collect::<Result<_>>().ok()?;
        let transcript = Transcript::resume(bookmark, &earlier)?;
        let (mut session, mut memory) = (Session::default(), Memory::default());
        for event in earlier {
            session.apply(event).ok()?;
            memory.push(event);
        }
        memory.resume(bookmark);
        session.state.seq = Seq(bookmark.seq).previous();
        Some((session, Self { memory, window: transcript.trimmed_for()?, transcript }))
    }

    pub fn push(&mut self, events: &[pb::Event]) -> Result<()> {
        for event in events {
            let event = Event::try_from(event)?;
            if let Some(bookmark) = self.transcript.push(event) {
                self.memory.note_in(bookmark);
            }
            self.memory.push(event);
        }
        self.transcript.trim(self.window);
        Ok(())
    }

    /// Of the run's next prompt.
    pub fn window_for(&self, agent: &Agent, run: &Run) -> Window {
        cure::window(agent, &self.memory.cures(agent, run))
    }

    /// False if it has forgotten something that this window shows. The log must then be read anew.
    pub fn turn_to(&mut self, window: Window) -> bool {
        let serves = self.transcript.serves(window);
        if serves {
            self.window = window;
        }
        serves
    }

    pub fn read_result(&self, agent: &Agent, run: &Run, arguments_json: &str) -> Reading {
        self.transcript.read_result(arguments_json, self.window_for(agent, run).result_max_chars)
    }
}
