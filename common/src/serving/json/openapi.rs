//! The OpenAPI document, made from the descriptors and their comments.

use prost_reflect::{
    FieldDescriptor, FileDescriptor, Kind, MessageDescriptor, MethodDescriptor, ServiceDescriptor,
};
use serde_json::{Map, Value, json};

type Schemas = Map<String, Value>;

pub fn document(service: &ServiceDescriptor, methods: &[MethodDescriptor]) -> Value {
    let text = json!({ "type": "string" });
    let refusal = json!({
        "type": "object",
        "description": "Programs branch on `reason`, and people read `message`.",
        "properties": { "code": text, "reason": text, "message": text },
        "required": ["code", "reason", "message"],
    });
    let mut schemas = Schemas::from_iter([("Refusal".to_owned(), refusal)]);
    let paths: Map<_, _> = (methods.iter())
        .map(|it| {
            (
                format!("/{}/{}", service.full_name(), it.name()),
                json!({ "post": operation(it, &mut schemas) }),
            )
        })
        .collect();
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": service.full_name(),
            "version": env!("CARGO_PKG_VERSION"),
            "description": comment(&service.parent_file(), service.path()),
        },
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
        },
        "security": [{ "token": [] }, {}],
    })
}

fn operation(method: &MethodDescriptor, schemas: &mut Schemas) -> Value {
    let header = |name, about| json!({ "name": name, "in": "header", "description": about, "schema": { "type": "string" } });
    let mut parameters =
        vec![header("fermata-tenant", "The tenant, if the token leaves that open.")];
    let (media_type, about) = match method.is_server_streaming() {
        true => (
            "text/event-stream",
            "One in each `data:`. A failure is the last event: `error`, with a Refusal.",
        ),
        false => ("application/json", "Done."),
    };
    if method.is_server_streaming() && method.input().get_field_by_name("after_seq").is_some() {
        parameters.push(header("Last-Event-ID", "Takes the place of `after_seq`."));
    }
    json!({
        "operationId": method.name(),
        "description": comment(&method.parent_file(), method.path()),
        "parameters": parameters,
        "requestBody": {
            "required": true,
            "content": { "application/json": { "schema": message(&method.input(), schemas) } },
        },
        "responses": {
            "200": { "description": about, "content": { media_type: { "schema": message(&method.output(), schemas) } } },
            "default": { "description": "Refused.", "content": { "application/json": { "schema": reference("Refusal") } } },
        },
    })
}

fn reference(name: &str) -> Value {
    json!({ "$ref": format!("#/components/schemas/{name}") })
}

/// Adds it to `schemas`, with all that it uses.
fn message(message: &MessageDescriptor, schemas: &mut Schemas) -> Value {
    let name = match message.full_name() {
        "google.protobuf.Timestamp" => return json!({ "type": "string", "format": "date-time" }),
        "google.protobuf.Duration" => {
            return json!({ "type": "string", "pattern": r"^-?\d+(\.\d+)?s$" });
        }
        _ => message.name(),
    };
    if !schemas.contains_key(name) {
        // A placeholder, in case it holds itself.
        schemas.insert(name.to_owned(), Value::Null);
        let properties: Map<_, _> =
            message.fields().map(|it| (it.name().to_owned(), field(&it, schemas))).collect();
        let mut about = vec![comment(&message.parent_file(), message.path())];
        for oneof in message.oneofs() {
            let names: Vec<_> = oneof.fields().map(|field| format!("`{}`", field.name())).collect();
            let more = comment(&oneof.parent_file(), oneof.path());
            about.push(format!("At most one of {} is set. {more}", names.join(", ")));
        }
        schemas[name] = json!({ "type": "object", "description": about.join("\n").trim(), "properties": properties });
    }
    reference(name)
}

fn field(field: &FieldDescriptor, schemas: &mut Schemas) -> Value {
    let mut schema = match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            json!({ "type": "object", "additionalProperties": value(entry.map_entry_value_field().kind(), schemas) })
        }
        kind if field.is_list() => json!({ "type": "array", "items": value(kind, schemas) }),
        kind => value(kind, schemas),
    };
    let about = comment(&field.parent_file(), field.path());
    if !about.is_empty() {
        schema["description"] = about.into();
    }
    schema
}

fn value(kind: Kind, schemas: &mut Schemas) -> Value {
    match kind {
        Kind::Message(inner) => message(&inner, schemas),
        Kind::Enum(values) => {
            let file = values.parent_file();
            let notes = values.values().map(|value| (comment(&file, value.path()), value));
            let notes = notes
                .filter(|(note, _)| !note.is_empty())
                .map(|(note, it)| format!("- `{}`: {note}", it.name()));
            let about: Vec<_> = [comment(&file, values.path())].into_iter().chain(notes).collect();
            let names: Vec<_> = values.values().map(|value| value.name().to_owned()).collect();
            let schema =
                json!({ "type": "string", "description": about.join("\n").trim(), "enum": names });
            schemas.insert(values.name().to_owned(), schema);
            reference(values.name())
        }
        Kind::String => json!({ "type": "string" }),
        Kind::Bytes => json!({ "type": "string", "contentEncoding": "base64" }),
        Kind::Bool => json!({ "type": "boolean" }),
        Kind::Double | Kind::Float => json!({ "type": "number" }),
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => {
            json!({ "type": "integer", "format": "int32" })
        }
        Kind::Uint32 | Kind::Fixed32 => {
            json!({ "type": "integer", "format": "uint32", "minimum": 0 })
        }
        // In a string, since JavaScript would round them.
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => {
            json!({ "type": "string", "format": "int64" })
        }
        Kind::Uint64 | Kind::Fixed64 => json!({ "type": "string", "format": "uint64" }),
    }
}

fn comment(file: &FileDescriptor, path: &[i32]) -> String {
    let places =
        file.file_descriptor_proto().source_code_info.iter().flat_map(|info| &info.location);
    let lines = places
        .filter(|place| place.path == path)
        .flat_map(|place| place.leading_comments().lines());
    lines.map(|line| line.strip_prefix(' ').unwrap_or(line)).collect::<Vec<_>>().join("\n")
}
