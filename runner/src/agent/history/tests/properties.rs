//! Random sessions, rendered in random windows wherever a runner would call the model.

use fastrand::Rng;

use super::*;

struct Story {
    rng: Rng,
    log: Log,
    usual: Window,
    /// What every prompt must hold now. Each is a mark that occurs once in the log.
    first_message: String,
    task: String,
    newest_turn: Vec<String>,
    prompts_with_drops: usize,
    /// Forgets what the usual window does not need, and has read this many events.
    trimmed: (Transcript, usize),
    resumes: usize,
}

impl Story {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let usual = Self::window(&mut rng);
        let mut story = Self {
            rng,
            log: Log::default(),
            usual,
            first_message: String::new(),
            task: String::new(),
            newest_turn: Vec::new(),
            prompts_with_drops: 0,
            trimmed: Default::default(),
            resumes: 0,
        };
        story.new_run();
        story.first_message = story.task.clone();
        story
    }

    fn window(rng: &mut Rng) -> Window {
        let max_chars = rng.choice([200, 3000, 12_000]).unwrap();
        let window = if rng.bool() { native } else { text }(rng.usize(..max_chars));
        capped(window, rng.usize(..300))
    }

    fn noise(&mut self, most: usize) -> String {
        let rng = &mut self.rng;
        let length = rng.usize(..most);
        let any = |_| if rng.usize(..8) == 0 { '\n' } else { rng.char(..) };
        (0..length).map(any).collect()
    }

    /// A mark, and a text that begins with it.
    fn marked_text(&mut self) -> (String, String) {
        let mark = format!("<{}>", self.rng.u64(..));
        (mark.clone(), mark + &self.noise(150))
    }

    fn new_run(&mut self) {
        let text;
        (self.task, text) = self.marked_text();
        self.log.user(&text);
    }

    fn maybe_steer(&mut self) -> Option<String> {
        let (mark, text) = self.marked_text();
        (self.rng.usize(..8) == 0).then(|| {
            self.log.steer(&text);
            mark
        })
    }

    fn step(&mut self) {
        let prompt_seq = self.log.seq();
        let mut unread = Vec::from_iter(self.maybe_steer());
        let ids: Vec<_> =
            (0..self.rng.usize(..4)).map(|call| format!("c{prompt_seq}_{call}")).collect();
        let (mark, text) = self.marked_text();
        let parts = ids.iter().map(|id| calls(id, "fetch", &arguments(id)));
        self.log.turn_after(prompt_seq, [says(&text)].into_iter().chain(parts));
        self.newest_turn = ids.iter().map(|id| arguments(id)).chain([mark]).collect();

        let mut open = ids.clone();
        self.rng.shuffle(&mut open);
        if unread.is_empty() && !open.is_empty() && self.rng.usize(..4) == 0 {
            self.reissue(&open);
        }
        for id in &open {
            let most = if self.rng.usize(..12) == 0 { 4000 } else { 600 };
            let (output, images) = (self.noise(most), usize::from(self.rng.usize(..20) == 0));
            self.log.send(id).finish_with(id, Outcome::Ok, &output, vec![image(); images]);
            unread.extend(self.maybe_steer());
        }
        if unread.is_empty() && (ids.is_empty() || self.rng.usize(..10) == 0) {
            if self.rng.usize(..3) == 0 {
                self.log.retry();
            } else {
                self.new_run();
            }
        }
        self.check(self.usual, &unread);
        self.check_trimmed();
        let other = Self::window(&mut self.rng);
        self.check(other, &unread);
    }

    /// A transcript that forgets, or that began at a bookmark, gives what the whole log gives.
    fn check_trimmed(&mut self) {
        let (trimmed, read) = &mut self.trimmed;
        if let Some(bookmark) = trimmed.bookmark().cloned().filter(|_| self.rng.usize(..3) == 0) {
            (*trimmed, *read) = (self.log.resumed(&bookmark), bookmark.seq as usize - 1);
            self.resumes += 1;
        }
        for event in &self.log.events[std::mem::replace(read, self.log.events.len())..] {
            trimmed.push(event.try_into().unwrap());
            trimmed.trim(self.usual);
        }
        let smaller = Window { max_chars: self.rng.usize(..=self.usual.max_chars), ..self.usual };
        for window in [self.usual, smaller] {
            assert!(trimmed.serves(window));
            assert_eq!(trimmed.render(window), self.log.transcript.render(window), "{window:?}");
        }
        let (turn, offset) = (self.rng.u64(..self.log.seq()), self.rng.usize(..1500));
        for arguments in [
            format!(r#"{{"call_id":"c{turn}_0","offset":{offset}}}"#),
            format!(r#"{{"call_id":"their_c{turn}_0"}}"#),
            format!(r#"{{"offset":{}}}"#, offset / 20),
        ] {
            let found = self.log.answer(trimmed.read_result(&arguments, 400));
            assert_eq!(found, self.log.read_result(&arguments, 400), "{arguments}");
        }
    }

    /// All calls are approved, and the model takes some of them up.
    fn reissue(&mut self, ids: &[String]) {
        for id in ids {
            self.log.approve(id, &arguments(id));
        }
        let offered: Vec<_> =
            ids.iter().map(|id| format!("not yet run] fetch {}", arguments(id))).collect();
        self.check(Window { mode: HistoryMode::Text, ..self.usual }, &offered);

        let (mark, text) = self.marked_text();
        let taken = &ids[..self.rng.usize(..=ids.len())];
        let parts = taken.iter().map(|id| reissues(id, "fetch", &arguments(id), ""));
        self.log.turn([says(&text)].into_iter().chain(parts));
        self.newest_turn = ids.iter().map(|id| arguments(id)).chain([mark]).collect();
    }

    fn check(&mut self, window: Window, also_pinned: &[String]) {
        let rendered = self.log.render(window);
        let prompt = show(&rendered);
        let pins = [&self.first_message, &self.task].into_iter().chain(&self.newest_turn);
        for pin in pins.chain(also_pinned) {
            assert_eq!(prompt.matches(pin).count(), 1, "{pin} in {window:?}");
        }
        let dropped = prompt.contains("omitted here");
        self.prompts_with_drops += usize::from(dropped);
        assert!(rendered.anything_cut || !(dropped || prompt.contains("chars omitted]")));
        if self.rng.usize(..4) == 0 {
            let mut takeover = self.log.reloaded();
            assert_eq!(takeover.render(window), rendered);
            let least = takeover.render(Window { max_chars: 0, ..window });
            assert!(least.minimal && rendered.minimal == (rendered.chars <= least.chars));
        }
    }
}

fn arguments(id: &str) -> String {
    format!(r#"{{"for":"{id}"}}"#)
}

#[test]
fn every_prompt_is_bounded_pinned_paired_and_the_same_after_a_takeover() {
    let (mut prompts_with_drops, mut resumes) = (0, 0);
    for seed in 0..60 {
        println!("seed {seed}");
        let mut story = Story::new(seed);
        (0..25).for_each(|_| story.step());
        prompts_with_drops += story.prompts_with_drops;
        resumes += story.resumes;
    }
    assert!(resumes > 200, "only {resumes} resumes from a bookmark");
    assert!(prompts_with_drops > 1000, "the windows are too wide to test much");
}
