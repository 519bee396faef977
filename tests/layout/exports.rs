//! What the library crates exported in the last release is still at its path.

#![allow(unused_imports, reason = "that they compile is the test")]

mod common {
    use fermata_common::{
        DEFAULT_TENANT as _, Error as _, Host as _, Principal as _, Reason as _, Result as _,
        Role as _, SYSTEM_ACTOR as _, StoreApi as _, SystemHost as _, Time as _,
        auth::{Access as _, Auth as _, Token as _, mint_token as _, read_tokens as _},
        checkpoint::{
            Draft as _, add_usage as _, approval_in as _, calls_in as _, due as _,
            is_progress as _, next_expiry as _, next_retry as _, standing_decisions as _,
            state as _, summarize as _,
        },
        client::{ClientTls as _, Credentials as _, causes as _, endpoint as _},
        digest as _, duration_from_proto as _, duration_to_proto as _,
        limits::{
            ARGUMENTS_BYTES as _, CALLS_PER_TURN as _, CLIENT_TOOLS as _, CONTEXT_BYTES as _,
            DECISIONS_PER_APPROVAL as _, ERROR_MESSAGE_BYTES as _, EVENT_BYTES as _,
            FEW_STREAMS as _, ID_BYTES as _, INSTRUCTIONS_BYTES as _, JSON_DEPTH as _,
            LABEL_VALUE_BYTES as _, LABELS as _, LEAST_REQUEST_BYTES as _, PAGE_BYTES as _,
            QUEUED_MESSAGES as _, REASON_BYTES as _, REQUEST_BYTES as _,
            REQUEST_BYTES_IN_FLIGHT as _, RESERVED_STREAMS as _, RESULT_ATTACHMENT_BYTES as _,
            RESULT_BYTES as _, STEERING_MESSAGES as _, STORE_MESSAGE_BYTES as _, STREAMS as _,
            TURN_BYTES as _, check_count as _, check_id as _, check_optional_id as _,
            check_size as _, clip as _, page_size as _,
        },
        serving::{
            Failure as _, Listener as _, Readiness as _, Spans as _, caller as _, inbound as _,
            monitoring::{Metrics as _, router as _},
            resolve as _, routes as _, serve_grpc as _, serve_http as _,
        },
        telemetry::{
            Guard as _, LogFormat as _, TRACE_TARGET as _, TRACEPARENT as _, continue_trace as _,
            current_traceparent as _, init as _, is_recording as _,
        },
        tls::{Acceptor as _, ServerTls as _, install_provider as _},
        toml_file::{FileError as _, TomlFile as _},
    };
}

mod runner {
    use fermata_runner::{
        Runner as _, Settings as _,
        agent::{Agent as _, Agents as _, HistoryMode as _, Resume as _},
        config::{Config as _, Span as _, WebhookConfig as _},
        grpc::{StoreClient as _, routes as _},
        model::{Channel as _, Failure as _, Model as _, ModelError as _, OnDelta as _, Turn as _},
        page::{host_name as _, router as _},
        prompt::{CallResult as _, Message as _, Prompt as _, ToolSpec as _},
        proto_json::{decode as _, encode as _},
        rules::{Judgement as _, Question as _, Rules as _},
        tools::{
            Call as _, Catalog as _, Executor as _, IfUnknown as _, McpConfig as _, Output as _,
            Runs as _, Tool as _, ToolConfig as _, ToolSource as _, Toolset as _, alias as _,
        },
    };
}

mod state_store {
    use fermata_state_store::{
        Store as _,
        engine::{
            Compacted as _, Engine as _, EngineError as _, Heard as _, Key as _, MemoryEngine as _,
            PostgresEngine as _, Record as _, Scan as _, SledEngine as _, Stamp as _, Write as _,
            Written as _,
        },
        grpc::routes as _,
    };
}
