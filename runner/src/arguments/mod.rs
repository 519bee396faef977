//! Reading, repairing and comparing the JSON arguments of tool calls.
