//! Tenants' own agents. Runners check them, and the store only keeps them, with their versions.

use fermata_common::{Error, Reason, Result, limits};
use fermata_proto as pb;
use fermata_session::level;
use futures::TryStreamExt;
use prost::Message;

use crate::{
    engine::Written,
    records::{Records, Writer, format, keys, open, skip_damaged},
};

const MAX_RACES: usize = 64;

pub async fn save(writer: &Writer, request: pb::SaveAgentRequest) -> Result<pb::SaveAgentResponse> {
    let pb::SaveAgentRequest { tenant, agent, version, keep_versions, take_over } = request;
    let agent = agent.ok_or_else(|| Error::missing("agent"))?;
    check_names(&tenant, &agent.name, &version)?;
    limits::check_id("name", &agent.name)?;
    limits::check_size("the agent", agent.encoded_len(), limits::AGENT_BYTES)?;
    let (path, versions) = (
        keys::agents().text(&tenant).text(&agent.name),
        keys::agent_versions(&tenant, &agent.name),
    );
    for _ in 0..MAX_RACES {
        let record = writer.records.engine.get(&path.0).await?;
        // One that is damaged can be replaced or deleted.
        let old = record.as_ref().and_then(|it| open::<pb::StoredAgent>(&path.0, it).ok());
        let mut batch = writer.batch();
        batch.guard(&path, record.as_ref().map(|record| record.stamp));
        if version.is_empty() {
            batch.delete(path.clone());
            for (key, _) in writer.records.all(&versions).await? {
                batch.delete(keys::Path(key));
            }
        } else {
            let old = old.unwrap_or_default();
            let Some(new) = with_current(&old, &agent, &version, &keep_versions, take_over) else {
                return Ok(pb::SaveAgentResponse { current_version: old.current_version });
            };
            if record.is_none() {
                let count =
                    writer.records.count(keys::agents().text(&tenant).scan(None, 0)).await?;
                limits::check_count(
                    "agents of this tenant",
                    count as usize + 1,
                    limits::AGENTS_PER_TENANT,
                )?;
            }
            format::allow(writer, level::SECOND).await?;
            for dropped in old.versions.iter().filter(|it| !new.versions.contains(it)) {
                batch.delete(versions.clone().text(dropped));
            }
            batch.put(versions.clone().text(&version), &agent);
            batch.put(path.clone(), &new);
        }
        if writer.write(batch).await? == Written::Synced {
            return Ok(pb::SaveAgentResponse { current_version: version });
        }
    }
    Err(Reason::StoreUnavailable.because("too many writers race for this agent; try again"))
}

/// The record once `version` is current. `None` if it stays as it is.
fn with_current(
    old: &pb::StoredAgent,
    agent: &pb::AgentDefinition,
    version: &str,
    keep: &[String],
    take_over: bool,
) -> Option<pb::StoredAgent> {
    let age = |version: &str| old.versions.iter().position(|it| it == version);
    let is_older = age(version).is_some_and(|it| Some(it) < age(&old.current_version));
    if version == old.current_version {
        return (take_over && !old.hosted).then(|| pb::StoredAgent { hosted: true, ..old.clone() });
    }
    let may_take_over = old.hosted && age(version).is_some();
    if (is_older && keep.contains(&old.current_version)) || (take_over && !may_take_over) {
        return None;
    }
    let mut versions = old.versions.clone();
    versions.extend(age(version).is_none().then(|| version.to_owned()));
    versions.drain(..versions.len().saturating_sub(limits::AGENT_VERSIONS));
    let tools = agent.worker_tools.iter().map(|tool| &tool.name).chain(&agent.tools);
    let summary = pb::AgentDefinition {
        name: agent.name.clone(),
        description: agent.description.clone(),
        model: agent.model.clone(),
        tools: tools.cloned().collect(),
        ..Default::default()
    };
    let current_version = version.to_owned();
    Some(pb::StoredAgent { summary: Some(summary), current_version, versions, hosted: take_over })
}

pub async fn find(
    records: &Records,
    request: pb::FindAgentsRequest,
) -> Result<pb::FindAgentsResponse> {
    let pb::FindAgentsRequest { tenant, name, version } = request;
    check_names(&tenant, &name, &version)?;
    let (all, mut found) = (keys::agents().text(&tenant), pb::FindAgentsResponse::default());
    if !name.is_empty() {
        found.agents.extend(records.get(&all.text(&name)).await?.map(|it| it.value));
        if !version.is_empty() {
            let path = keys::agent_versions(&tenant, &name).text(&version);
            found.definition = records.get(&path).await?.map(|it| it.value);
        }
        return Ok(found);
    }
    let (mut walk, mut bytes) = (records.walk(&all), 0);
    while let Some((key, record)) = walk.try_next().await? {
        let Some(mut agent) = skip_damaged(open::<pb::StoredAgent>(&key, &record))? else {
            continue;
        };
        agent.versions.clear();
        bytes += agent.encoded_len();
        if let Some(summary) = agent.summary.as_mut().filter(|_| bytes > limits::PAGE_BYTES) {
            (summary.description, summary.tools) = Default::default();
        }
        found.agents.push(agent);
    }
    Ok(found)
}

fn check_names(tenant: &str, name: &str, version: &str) -> Result<()> {
    limits::check_id("tenant", tenant)?;
    limits::check_optional_id("name", name)?;
    limits::check_optional_id("version", version)
}
