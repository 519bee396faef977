//! Writes a backup's entries where nobody sees them: logs under incarnations that no head names yet,
//! and all else on the stages.

use std::{collections::BTreeMap, sync::Arc};

use fermata_common::{Result, SYSTEM_ACTOR, Time, limits};
use fermata_proto::{self as pb, ApprovalState};
use fermata_session::{
    Draft, SessionKey, State,
    event::{approval_in, relayed_in},
    restore, tree,
};
use prost::Message;

use super::{
    claim::Claim,
    format::{
        Agent, AgentVersion, Decision, Entry, EventNotice, FiledReceipt, Schedule, Session, Usage,
        invalid,
    },
    trees::Trees,
};
use crate::{
    admin::{deletion, garbage},
    records::{
        Batch, Change, Head, Writer,
        keys::{self, Path, Stage},
        trail::{DecisionEntry, Trail},
    },
};

const BYTES_PER_WRITE: usize = 1 << 20;

pub(super) struct Staging<'a> {
    writer: &'a Writer,
    batch: Batch,
    began: Time,
    /// The session whose log is being read.
    open: Option<OpenSession>,
    last_key: Path,
    /// Tells apart the records whose keys would be the same.
    unique: u64,
    trees: Trees,
    pub counts: pb::RestoreResponse,
}

struct OpenSession {
    head: Head,
    log_seq: u64,
    pending: BTreeMap<String, pb::Approval>,
    trail: Trail,
}

impl<'a> Staging<'a> {
    pub fn new(writer: &'a Writer) -> Self {
        Self {
            writer,
            batch: writer.batch(),
            began: Time::default(),
            open: None,
            last_key: keys::heads(),
            unique: 0,
            trees: Trees::default(),
            counts: pb::RestoreResponse::default(),
        }
    }

    pub async fn add(&mut self, entry: Entry, claim: &mut Claim) -> Result<()> {
        if !matches!(entry, Entry::Event(_) | Entry::Vanished(_)) && self.open.is_some() {
            self.close_session()?;
            if !matches!(entry, Entry::Session(_)) {
                // Receipts are held against the staged heads.
                self.flush(claim).await?;
            }
        }
        match entry {
            Entry::Usage(Usage { tenant, millis, row }) => {
                check_ids([&tenant, &row.agent, &row.model])?;
                self.unique += 1;
                // The store adds it up again, and so gets the month's total back.
                let path =
                    keys::fresh_usage().text(&tenant).number(Time::from_millis(millis).millis());
                stage(
                    &mut self.batch,
                    Stage::BeforeHeads,
                    &path.number(0).number(self.unique),
                    &row,
                );
            }
            Entry::Schedule(Schedule { tenant, name, record }) => {
                check_ids([&tenant, &name])?;
                // The original may have fired every tick until now.
                let record =
                    pb::ScheduleRecord { done_until: Some(self.writer.now().into()), ..record };
                stage(
                    &mut self.batch,
                    Stage::BeforeHeads,
                    &keys::schedules().text(&tenant).text(&name),
                    &record,
                );
            }
            Entry::Decision(Decision { tenant, entry }) => {
                check_ids([&tenant, &entry.record.approval_id])?;
                let (path, incarnation) = (entry.path(&tenant), String::new());
                // Its session may have been deleted only after it was copied.
                let staged = keys::staged(Stage::BeforeHeads).then(&path);
                if self.writer.records.engine.get(&staged.0).await?.is_none() {
                    let entry = DecisionEntry { incarnation, ..entry };
                    stage(&mut self.batch, Stage::BeforeHeads, &path, &entry);
                }
            }
            Entry::Began(millis) => self.began = Time::from_millis(millis),
            Entry::Session(session) => self.open_session(session)?,
            Entry::Event(event) => self.add_event(event)?,
            Entry::Vanished(_) => self.drop_session(claim).await?,
            Entry::Deletion(deletion) => {
                check_ids([&deletion.tenant, &deletion.session_id])?;
                self.unique += 1;
                let path = deletion::path_of(&deletion, self.unique);
                stage(&mut self.batch, Stage::BeforeHeads, &path, &deletion);
            }
            Entry::Receipt(filed) => self.add_receipt(filed).await?,
            Entry::Notice(notice) => {
                check_ids([&notice.tenant, &notice.approval_id])?;
                let path = keys::notice(self.began, &notice.tenant, &notice.approval_id);
                stage(&mut self.batch, Stage::AfterHeads, &path, &0_u32);
            }
            Entry::EventNotice(EventNotice { session, run_id, seq }) => {
                check_ids([&run_id])?;
                let session = SessionKey::try_from(Some(session)).map_err(unsound)?;
                // One that was written after its session was copied tells of no event in the backup.
                let head = self.writer.records.get::<Head>(&staged_head(&session)).await?;
                if head.is_some_and(|head| seq <= head.value.input_seq.0) {
                    let path = keys::event_notice(self.began, &session, &run_id, seq);
                    stage(&mut self.batch, Stage::AfterHeads, &path, &0_u32);
                }
            }
            Entry::AgentVersion(AgentVersion { tenant, version, definition }) => {
                check_ids([&tenant, &version, &definition.name])?;
                let path = keys::agent_versions(&tenant, &definition.name).text(&version);
                stage(&mut self.batch, Stage::BeforeHeads, &path, &definition);
            }
            Entry::Agent(Agent { tenant, agent }) => {
                let name = agent.summary.as_ref().map(|it| it.name.clone()).unwrap_or_default();
                check_ids([&tenant, &name].into_iter().chain(&agent.versions))?;
                let path = keys::agents().text(&tenant).text(&name);
                stage(&mut self.batch, Stage::BeforeHeads, &path, &agent);
            }
            Entry::Trailer(_) => self.mend_trees(claim).await?,
        }
        if self.batch.bytes >= BYTES_PER_WRITE { self.flush(claim).await } else { Ok(()) }
    }

    pub async fn flush(&mut self, claim: &mut Claim) -> Result<()> {
        claim.write(std::mem::replace(&mut self.batch, self.writer.batch())).await
    }

    fn open_session(&mut self, session: Session) -> Result<()> {
        let Session { key, checkpoint, labels, created_millis, updated_millis } = session;
        let key = SessionKey::try_from(Some(key)).map_err(unsound)?;
        let state = State::try_from(Some(checkpoint)).map(Arc::new).map_err(unsound)?;
        check_ids([&state.agent].into_iter().filter(|agent| !agent.is_empty()))?;
        check_ids(state.ancestors().iter().map(|ancestor| &ancestor.session_id))?;
        let path = keys::heads().session(&key);
        if path.0 <= self.last_key.0 {
            return Err(invalid(format!(
                "the backup has the session {:?} twice or out of order",
                key.id
            )));
        }
        self.last_key = path;
        let fresh =
            Head::new(key, self.writer.new_incarnation(), Time::from_millis(created_millis));
        let head = Head { state, labels, updated: Time::from_millis(updated_millis), ..fresh };
        // Before any of its log, so that a discard finds all of it.
        self.batch.put(staged_head(&head.key), &head);
        self.open = Some(OpenSession {
            head,
            log_seq: 0,
            pending: BTreeMap::new(),
            trail: Trail::default(),
        });
        Ok(())
    }

    fn add_event(&mut self, mut event: pb::Event) -> Result<()> {
        let open = self.open.as_mut().filter(|open| event.seq == open.log_seq + 1);
        let open = open.ok_or_else(|| invalid("the backup has an event out of order"))?;
        check_ids([&event.run_id].into_iter().filter(|id| !id.is_empty()))?;
        check_ids(relayed_in(&event).map(|approval| &approval.id))?;
        open.log_seq = event.seq;
        self.batch.put_in_log(&open.head, &mut event);
        if let Some((path, entry)) = open.trail.entry(&open.head, &event) {
            self.batch.put(keys::staged(Stage::BeforeHeads).then(&path), &entry);
        }

        let Some(approval) = approval_in(&event) else { return Ok(()) };
        check_ids([&approval.id])?;
        if approval.state() == ApprovalState::Pending {
            open.pending.insert(approval.id.clone(), approval.clone());
            if open.pending.len() > 2 * limits::CALLS_PER_TURN {
                return Err(invalid("the backup has a session with too many pending approvals"));
            }
            return Ok(());
        }
        open.pending.remove(&approval.id);
        let (tenant, id) = (&open.head.key.tenant, &approval.id);
        self.batch.put(keys::approvals_of_session(tenant, &open.head.incarnation).text(id), &());
        stage(&mut self.batch, Stage::BeforeHeads, &keys::approvals(tenant).text(id), approval);
        let listed = keys::approvals_in_state(approval.state()).text(tenant).text(id);
        stage(&mut self.batch, Stage::BeforeHeads, &listed, &());
        Ok(())
    }

    fn close_session(&mut self) -> Result<()> {
        let Some(open) = &mut self.open else { return Ok(()) };
        if open.log_seq != open.head.state.seq.0 {
            let id = &open.head.key.id;
            return Err(invalid(format!(
                "the backup's log of the session {id:?} does not match its checkpoint"
            )));
        }
        let mut head = Head { input_seq: open.head.state.seq, ..open.head.clone() };
        let ids = head.pending_approval_ids();
        let mut pending = ids.iter().filter_map(|id| open.pending.remove(id)).collect();
        if head.state.summary() != pb::SessionState::Idle {
            let mut draft = head.draft(SYSTEM_ACTOR, self.writer.now());
            let interrupted = restore::revive(&mut draft, &mut pending).map_err(unsound)?;
            self.counts.interrupted_runs += u64::from(interrupted);
            head = self.append(head, draft)?;
        }
        self.open = None;

        for approval in &pending {
            self.batch.put(
                keys::staged(Stage::WithHeads).text(&head.key.tenant).text(&approval.id),
                approval,
            );
        }
        self.batch.put(staged_head(&head.key), &head);
        self.counts.sessions += 1;
        self.counts.events += head.state.seq.0;
        self.counts.pending_approvals += pending.len() as u64;
        self.trees.note(&head);
        Ok(())
    }

    async fn mend_trees(&mut self, claim: &mut Claim) -> Result<()> {
        for key in self.trees.order() {
            let records = &self.writer.records;
            let staged = records.get::<Head>(&staged_head(&key)).await?;
            let Some(head) = staged.map(|it| it.value).filter(|_| self.trees.is_busy(&key)) else {
                continue;
            };
            let mut pending = Vec::new();
            for id in head.pending_approval_ids() {
                let path = keys::staged(Stage::WithHeads).text(&key.tenant).text(&id);
                pending.extend(records.get::<pb::Approval>(&path).await?.map(|it| it.value));
            }
            let (mut draft, were_pending) =
                (head.draft(SYSTEM_ACTOR, self.writer.now()), pending.len());
            let (is_orphan, activity) =
                (self.trees.is_orphan(&head), |id: &_| self.trees.activity(&key, id));
            tree::mend(&mut draft, &mut pending, is_orphan, activity).map_err(unsound)?;
            if draft.state().run == head.state.run {
                continue;
            }
            self.counts.pending_approvals -= (were_pending - pending.len()) as u64;
            self.counts.interrupted_runs += u64::from(draft.state().run.is_none());
            self.counts.events += draft.events.len() as u64;
            self.open = Some(OpenSession {
                log_seq: head.state.seq.0,
                head: head.clone(),
                pending: BTreeMap::new(),
                trail: Trail::after(&head),
            });
            let head = self.append(head, draft)?;
            self.open = None;
            self.batch.put(staged_head(&key), &head);
            self.trees.note(&head);
            self.flush(claim).await?;
        }
        Ok(())
    }

    /// Adds a restore's own events to the open session's log, and gives its head.
    fn append(&mut self, head: Head, draft: Draft) -> Result<Head> {
        let updated = if draft.events.is_empty() { head.updated } else { draft.now };
        let Change { head, events } = Change::new(head, draft);
        events.into_iter().try_for_each(|event| self.add_event(event))?;
        Ok(Head { updated, ..head })
    }

    async fn drop_session(&mut self, claim: &mut Claim) -> Result<()> {
        let head = self
            .open
            .take()
            .ok_or_else(|| invalid("the backup drops a session that it never began"))?
            .head;
        self.flush(claim).await?;
        garbage::purge(
            self.writer,
            &head.key.tenant,
            &head.incarnation,
            &keys::restore(),
            claim.stamp,
        )
        .await?;
        self.batch.delete(staged_head(&head.key));
        self.flush(claim).await
    }

    /// A request that was answered after its session was copied is not in the backup. Its receipt is
    /// left out, or a repeat would be told that it had been carried out.
    async fn add_receipt(&mut self, filed: FiledReceipt) -> Result<()> {
        let FiledReceipt { tenant, actor, rpc, request_id, receipt } = filed;
        check_ids([&tenant, &actor, &request_id])?;
        if rpc.len() > 64 || !rpc.bytes().all(|byte| byte.is_ascii_alphabetic()) {
            return Err(invalid("the backup has a receipt for no RPC"));
        }
        let path = keys::receipts().text(&tenant).text(&actor).text(&rpc).text(&request_id);
        if !receipt.predates(self.began) {
            let key = SessionKey::new(&tenant, &receipt.reply.session_id).map_err(unsound)?;
            let head = self.writer.records.get::<Head>(&staged_head(&key)).await?;
            // A restored head's `input_seq` is where its log ended in the backup.
            if head.is_none_or(|head| head.value.input_seq.0 < receipt.reply.last_seq) {
                return Ok(());
            }
        }
        stage(&mut self.batch, Stage::BeforeHeads, &path, &receipt);
        Ok(())
    }
}

fn staged_head(key: &SessionKey) -> Path {
    keys::staged(Stage::Heads).session(key)
}

fn stage(batch: &mut Batch, stage: Stage, place: &Path, message: &impl Message) {
    batch.put(keys::staged(stage).then(place), &message.encode_to_vec());
}

/// Ids become parts of keys.
fn check_ids<'a>(ids: impl IntoIterator<Item = &'a String>) -> Result<()> {
    ids.into_iter().try_for_each(|id| limits::check_id("an id", id).map_err(unsound))
}

fn unsound(error: impl std::fmt::Display) -> fermata_common::Error {
    invalid(format!("the backup is not sound: {error}"))
}
